// Package plugins holds the source code that "inlayctl plugin new" copies.
package plugins

import "embed"

// Sources has both SDKs, the ABI, and a template for each language and role.
//
//go:embed abi sdk/go sdk/rust/Cargo.toml sdk/rust/src templates/go templates/rust/src
var Sources embed.FS
