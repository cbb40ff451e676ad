package redlock

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func readAll(t *testing.T, patterns ...string) map[string]string {
	texts := map[string]string{}
	for _, pattern := range patterns {
		files, _ := filepath.Glob(pattern)
		for _, file := range files {
			text, err := os.ReadFile(file)
			if err != nil {
				t.Fatal(err)
			}
			texts[file] = string(text)
		}
	}
	return texts
}

// The manual's Go and SQL are copies of code that the tests run.
func TestManualQuotesTestedCode(t *testing.T) {
	t.Parallel()
	if _, err := os.Stat("integration"); err != nil {
		t.Skip("a downloaded module lacks the modules nested in it")
	}
	squeeze := func(text string) string { return strings.Join(strings.Fields(text), " ") }
	var tested string
	for _, code := range readAll(t, "example_test.go", "redlocktest/*_test.go", "integration/*_test.go", "contrib/*/*_test.go") {
		tested += squeeze(code)
	}
	blocks := 0
	for page, text := range readAll(t, "README.md", "docs/*.md") {
		for _, block := range regexp.MustCompile("(?s)```(?:go|sql)\n(.*?)```").FindAllStringSubmatch(text, -1) {
			if blocks++; !strings.Contains(tested, squeeze(block[1])) {
				t.Errorf("%s has code that is in no test:\n%s", page, block[1])
			}
		}
	}
	if blocks == 0 {
		t.Fatal("the manual has no code")
	}
}
