//go:build !linux

package probe

import "errors"

func readGroupFile(_, _ string) (string, error) { return "", errors.ErrUnsupported }
