package probe

import "github.com/opencontainers/cgroups"

var readGroupFile = cgroups.ReadFile
