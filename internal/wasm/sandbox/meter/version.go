package meter

import (
	"crypto/sha256"
	"embed"
	"fmt"
	"sync"
)

//go:embed *.go
var sources embed.FS

// Version is a digest of this package's source, so that no cache can keep a mended fault alive.
var Version = sync.OnceValue(func() string {
	digest := sha256.New()
	files, _ := sources.ReadDir(".") // What is embedded can always be read.
	for _, file := range files {
		text, _ := sources.ReadFile(file.Name())
		digest.Write(text)
	}
	return fmt.Sprintf("%x", digest.Sum(nil))
})
