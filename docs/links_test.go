package docs

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"
)

var (
	fenced     = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	codeSpan   = regexp.MustCompile("`[^`]*`")
	link       = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading    = regexp.MustCompile(`(?m)^#+ +(.*)$`)
	notInSlug  = regexp.MustCompile(`[^\pL\pN _-]`)
	pageInCode = regexp.MustCompile(`(?:^|[^\w/]|\.\./)(docs/[\w/-]+\.md(?:#[\w-]+)?)`)

	sources = []string{".go", ".rs", ".proto", ".c", ".js", ".html", ".yaml", ".yml", ".json", ".tpl", ".txt", ".toml"}
	built   = []string{".git", ".task", "bin", "dist", "target"}
)

func TestEveryLinkResolves(t *testing.T) {
	require.Empty(t, brokenLinks(t, os.DirFS("..")))
}

func TestBrokenLinksAreFound(t *testing.T) {
	const folder = "docs/" // Whole paths here would count as this file's own links.
	files := fstest.MapFS{
		folder + "a.md": {Data: []byte("# With `--config`, [a](b.md)\n## Twice\n## Twice\n```sh\n# comment\n[x](fenced.md)\n```\n" +
			"[1](#with---config-a) [2](#twice-1) [3](../main.go) [4](https://example.com/x) `[5](span.md)` [6](#comment) [7](gone.md)\n")},
		folder + "b.md": {Data: []byte("[1](a.md#twice) [2](a.md#twice-2)\n")},
		"main.go":       {Data: []byte("// See " + folder + "a.md#twice and " + folder + "c.md.\n")},
	}
	require.Equal(t, []string{folder + "a.md: #comment", folder + "a.md: gone.md", folder + "b.md: a.md#twice-2", "main.go: " + folder + "c.md"},
		brokenLinks(t, files))
}

// brokenLinks checks the links of Markdown files, and the pages that other files name from the repository's root.
func brokenLinks(t *testing.T, files fs.FS) (broken []string) {
	require.NoError(t, fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() && slices.Contains(built, name) {
			return fs.SkipDir
		}
		var found [][]string
		base := "."
		switch extension := path.Ext(name); {
		case entry.IsDir():
		case extension == ".md":
			found, base = link.FindAllStringSubmatch(codeSpan.ReplaceAllString(prose(t, files, name), ""), -1), path.Dir(name)
		case slices.Contains(sources, extension):
			if text := read(t, files, name); strings.Contains(text, "docs/") {
				found = pageInCode.FindAllStringSubmatch(text, -1)
			}
		}
		for _, match := range found {
			target, anchor, _ := strings.Cut(match[1], "#")
			if strings.Contains(target, ":") {
				continue
			}
			file := name
			if target != "" {
				file = path.Join(base, target)
			}
			if _, err := fs.Stat(files, file); err != nil || anchor != "" && !slices.Contains(anchors(prose(t, files, file)), anchor) {
				broken = append(broken, name+": "+match[1])
			}
		}
		return nil
	}))
	return broken
}

// anchors names the headings as GitHub does.
func anchors(markdown string) (names []string) {
	seen := map[string]int{}
	for _, match := range heading.FindAllStringSubmatch(markdown, -1) {
		slug := strings.ReplaceAll(notInSlug.ReplaceAllString(strings.ToLower(link.ReplaceAllString(match[1], "")), ""), " ", "-")
		if n := seen[slug]; n > 0 {
			names = append(names, fmt.Sprintf("%s-%d", slug, n))
		} else {
			names = append(names, slug)
		}
		seen[slug]++
	}
	return names
}

func prose(t *testing.T, files fs.FS, name string) string {
	return fenced.ReplaceAllString(read(t, files, name), "")
}

func read(t *testing.T, files fs.FS, name string) string {
	text, err := fs.ReadFile(files, name)
	require.NoError(t, err)
	return string(text)
}
