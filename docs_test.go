package brace_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// repository returns the text of each file with the extension, by path.
func repository(t *testing.T, ext string) map[string]string {
	if _, err := os.Stat("contrib"); err != nil {
		t.Skip("needs the whole repository, not only the root module")
	}
	files := make(map[string]string)
	require.NoError(t, filepath.WalkDir(".", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ext {
			return err
		}
		text, err := os.ReadFile(path)
		files[path] = string(text)
		return err
	}))
	require.NotEmpty(t, files)
	return files
}

// Each Go block in the docs is an excerpt of a file that is compiled. White
// space does not count, and a line "// ..." stands for any code.
func TestCodeInTheDocsIsCompiled(t *testing.T) {
	squeeze := func(code string) string { return strings.Join(strings.Fields(code), " ") }
	var sources []string
	for _, code := range repository(t, ".go") {
		sources = append(sources, squeeze(code))
	}
	blocks, gaps := regexp.MustCompile("(?s)```go\n(.*?)```"), regexp.MustCompile(`(?m)^\s*// \.\.\.$`)
	for path, doc := range repository(t, ".md") {
		for _, block := range blocks.FindAllStringSubmatch(doc, -1) {
			parts := gaps.Split(block[1], -1)
			assert.True(t, slices.ContainsFunc(sources, func(source string) (found bool) {
				for _, part := range parts {
					if _, source, found = strings.Cut(source, squeeze(part)); !found {
						break
					}
				}
				return found
			}), "%s has code that is in no Go file:\n%s", path, block[1])
		}
	}
}

func TestLinksInTheDocsLeadSomewhere(t *testing.T) {
	relativeLinks := regexp.MustCompile(`\]\(([^)#:\s]+)(#[^)]*)?\)`)
	code := regexp.MustCompile("(?s)```.*?```|`[^`]*`")
	docs := repository(t, ".md")
	for path, doc := range docs {
		for _, link := range relativeLinks.FindAllStringSubmatch(code.ReplaceAllString(doc, ""), -1) {
			target := filepath.Join(filepath.Dir(path), link[1])
			_, err := os.Stat(target)
			assert.NoError(t, err, path)
			if link[2] != "" {
				assert.Contains(t, anchors(docs[target]), link[2], "%s links to %s", path, target)
			}
		}
	}
}

// anchors returns the fragment that leads to each heading of doc.
func anchors(doc string) (all []string) {
	dropped := regexp.MustCompile(`\]\(.*\)|[^a-z0-9 -]`)
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)$`).FindAllStringSubmatch(doc, -1) {
		all = append(all, "#"+strings.ReplaceAll(dropped.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"))
	}
	return all
}
