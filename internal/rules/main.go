// Command rules shows that the tests can fail. It takes each safety rule in turn
// out of a scratch copy of the module, and checks that a test then fails.
//
//	go run ./internal/rules          every rule; needs redis-server
//	go run ./internal/rules token    those whose description has the word
package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
)

// A rule is something that the library must do, the test that notices if it does
// not, and the changes that stop it.
type rule struct {
	text    string
	test    string // with its folder, unless that is the top
	changes []change
}

const (
	scriptFolder = "internal/script"
	noRule       = -1
)

func main() {
	if err := run(strings.Join(os.Args[1:], " ")); err != nil {
		fmt.Fprintln(os.Stderr, "rules:", err)
		os.Exit(1)
	}
}

func run(word string) error {
	if _, err := os.Stat("internal/rules"); err != nil {
		return errors.New("run it from the top of the repository")
	}
	var chosen []int
	tests := map[string][]string{} // by folder
	for number, r := range rules {
		if strings.Contains(strings.ToLower(r.text), strings.ToLower(word)) {
			folder, test := path.Split(r.test)
			chosen, tests[folder] = append(chosen, number), append(tests[folder], test)
		}
	}
	if len(chosen) == 0 {
		return fmt.Errorf("no rule mentions %q", word)
	}
	dir, err := os.MkdirTemp("", "redlock-rules-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	s := scratch(dir)
	if err := s.prepare(); err != nil {
		return err
	}
	fmt.Println("Checking that the tests pass with every rule in place.")
	for folder, names := range tests {
		if err := s.build(folder); err != nil {
			return err
		}
		out, err := s.test(noRule, folder, names...)
		if err != nil {
			return fmt.Errorf("%w\n%s", err, out)
		}
	}
	return s.removeEach(chosen)
}

// A scratch is the folder of a copy of the module.
type scratch string

func (s scratch) path(parts ...string) string {
	return filepath.Join(string(s), filepath.Join(parts...))
}

func (s scratch) write(name, text string) error {
	return errors.Join(os.MkdirAll(filepath.Dir(s.path(name)), 0o700), os.WriteFile(s.path(name), []byte(text), 0o600))
}

// prepare copies the module, with every rule switchable. It fails unless the
// markers in the code are those in the list of rules.
func (s scratch) prepare() error {
	unused := map[string]bool{}
	for _, r := range rules {
		for _, c := range r.changes {
			unused[c.marker] = true
		}
	}
	err := filepath.WalkDir(".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() || (name[0] == '.' && name != ".") {
			return err
		}
		data, err := os.ReadFile(name)
		text := string(data)
		for _, found := range marker.FindAllStringSubmatch(text, -1) {
			if _, listed := unused[found[1]]; !listed {
				return fmt.Errorf("%s: the rule %s is not in internal/rules/rules.go", name, found[1])
			}
			unused[found[1]] = false
		}
		if err == nil && filepath.Ext(name) == ".go" {
			text, err = switchable(text)
		}
		return errors.Join(err, s.write(name, text))
	})
	for name := range unused {
		if unused[name] && err == nil {
			return fmt.Errorf("no comment marks the rule %s", name)
		}
	}
	return errors.Join(err, s.write("internal/without/without.go", switches))
}

func (s scratch) build(folder string) error {
	cmd := exec.Command("go", "test", "-c", "-trimpath", "-vet=off", "-o", "rules.test")
	cmd.Dir, cmd.Stderr = s.path(folder), os.Stderr
	return cmd.Run()
}

// test runs tests without the rule of the given number.
func (s scratch) test(number int, folder string, names ...string) (string, error) {
	files := scriptFolder
	if number != noRule {
		files = fmt.Sprint("without", number)
		scripts, _ := filepath.Glob(scriptFolder + "/lua/*.lua")
		for _, name := range scripts {
			source, err := os.ReadFile(name)
			name = filepath.Base(name)
			if err := errors.Join(err, s.write(filepath.Join(files, "lua", name), changeLua(string(source), rules[number]))); err != nil {
				return "", err
			}
		}
	}
	cmd := exec.Command("./rules.test", "-test.short", "-test.failfast", "-test.timeout=5m", "-test.run=^("+strings.Join(names, "|")+")$")
	cmd.Dir = s.path(folder)
	cmd.Env = append(os.Environ(), "REDLOCK_TEST_REQUIRE=1", fmt.Sprint("WITHOUT_RULE=", number), "WITHOUT_FILES="+s.path(files))
	out, err := cmd.CombinedOutput()
	return string(out), err
}

var (
	failure   = regexp.MustCompile(`--- FAIL: (\S+)`)
	brokenLua = regexp.MustCompile(`(?i)error compiling script|nonexistent global variable|user_script:`)
)

func (s scratch) removeEach(chosen []int) error {
	var missed atomic.Int32
	var g errgroup.Group
	g.SetLimit(3 * runtime.NumCPU()) // the tests on real servers mostly wait
	for _, number := range chosen {
		g.Go(func() error {
			r := rules[number]
			folder, test := path.Split(r.test)
			out, err := s.test(number, folder, test)
			switch failed := failure.FindAllStringSubmatch(out, -1); {
			case err == nil:
				missed.Add(1)
				fmt.Printf("MISSED  %s\n        %s passes without it\n", r.text, r.test)
			case len(failed) == 0 || brokenLua.MatchString(out): // that proves nothing
				return fmt.Errorf("%s: %w\n%s", r.text, err, out)
			default:
				fmt.Printf("caught  %s\n        by %s\n", r.text, failed[len(failed)-1][1])
			}
			return nil
		})
	}
	if err := g.Wait(); err != nil {
		return err
	}
	if missed.Load() > 0 {
		return fmt.Errorf("%d of %d rules can be removed unnoticed", missed.Load(), len(chosen))
	}
	fmt.Printf("All %d removals were caught.\n", len(chosen))
	return nil
}
