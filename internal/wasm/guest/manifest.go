package guest

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/inlay-scheduler/inlay/plugins-wasm/abi"
)

const (
	maxTextBytes     = 256
	maxLongTextBytes = 1024
	maxManifestKeys  = 256
)

var validName = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$`)

// RoleOf returns the role that a manifest's roles come to, or none if they do not go together.
func RoleOf(m *abi.Manifest) abi.Role {
	roles := slices.Compact(slices.Sorted(slices.Values(m.Roles)))
	switch {
	case slices.Equal(roles, []abi.Role{abi.Role_ROLE_SCORE, abi.Role_ROLE_DEVICE}):
		return abi.Role_ROLE_DEVICE
	case len(roles) == 1 && abi.Role_name[int32(roles[0])] != "":
		return roles[0]
	}
	return abi.Role_ROLE_UNSPECIFIED
}

// RoleName returns a role as users write it, such as "score".
func RoleName(role abi.Role) string {
	return strings.ToLower(strings.TrimPrefix(role.String(), "ROLE_"))
}

func (p *Plugin) manifest(op abi.Op, request *abi.Configuration) (*abi.Manifest, error) {
	answer, err := p.call(op, request, 0)
	if err != nil {
		return nil, err
	}
	m := answer.Manifest
	switch {
	case m == nil:
		return nil, errors.New("it gave no manifest")
	case !validName.MatchString(m.Name):
		return nil, fmt.Errorf("its name is %.70q; use up to 63 lower-case letters, digits and dashes", m.Name)
	case RoleOf(m) == abi.Role_ROLE_UNSPECIFIED:
		return nil, errors.New("its manifest must list one role that this host knows")
	case m.IgnoresUse && RoleOf(m) != abi.Role_ROLE_SCORE:
		return nil, fmt.Errorf("its manifest sets ignores_use, which is for the score role and not for %s", RoleName(RoleOf(m)))
	case len(m.NodeLabels)+len(m.NodeAnnotations)+len(m.PodLabels)+len(m.PodAnnotations) > maxManifestKeys:
		return nil, fmt.Errorf("its manifest lists more than %d labels and annotations", maxManifestKeys)
	}
	m.Version = PlainText(m.Version, maxTextBytes)
	return m, nil
}

// Pairs returns those of an object's labels or annotations whose keys a manifest lists.
func Pairs(all map[string]string, keys []string) []*abi.Pair {
	var kept []*abi.Pair
	for _, key := range keys {
		if value, ok := all[key]; ok {
			kept = append(kept, &abi.Pair{Key: key, Value: value})
		}
	}
	return kept
}

// PlainText makes a plugin's text one line of valid UTF-8, from its first so many bytes.
func PlainText(text string, bytes int) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsGraphic(r) {
			return r
		}
		return ' '
	}, text[:min(len(text), bytes)])
}
