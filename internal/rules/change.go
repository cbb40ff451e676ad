package main

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"iter"
	"regexp"
	"slices"
	"strings"
)

// A change takes a rule out of the code. It applies to the statement after each
// comment that starts "Rule <marker>:", in Go or Lua, so it follows that statement
// through renames, moves and reformatting.
type change struct {
	marker string
	action action
	code   string // in which $ stands for what it replaces
}

type action uint8

const (
	skipping action = iota
	using
	adding
)

// skip leaves the statement out.
func skip(marker string) change { return change{marker: marker, action: skipping} }

// use replaces the statement's condition, or the first value that it assigns or returns.
// In Go, what it replaces is still evaluated.
func use(marker, code string) change { return change{marker: marker, action: using, code: code} }

// also runs other code before the statement.
func also(marker, code string) change { return change{marker: marker, action: adding, code: code} }

var marker = regexp.MustCompile(`(?m)^\s*(?://|--) Rule ([a-z-]+):`)

// An insertion is text to put into a file.
type insertion struct {
	at   int
	text string
}

// switchable returns a Go file in which the changes of each rule take effect if
// the environment names that rule. One build then serves all the rules.
func switchable(source string) (string, error) {
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, "", source, parser.SkipObjectResolution)
	if err != nil {
		return "", err
	}
	span := func(n ast.Node) (int, int) { return files.Position(n.Pos()).Offset, files.Position(n.End()).Offset }
	var insertions []insertion
	var statements []ast.Stmt
	for n := range ast.Preorder(file) {
		if statement, ok := n.(ast.Stmt); ok {
			statements = append(statements, statement)
		} else if spec, ok := n.(*ast.ValueSpec); ok && spec.Type != nil {
			if from, to := span(spec.Type); source[from:to] == "embed.FS" {
				start, _ := span(spec)
				insertions = append(insertions, insertion{start, "_ embed.FS; var "}, insertion{from, "= without.Files //"})
			}
		}
	}
	for _, found := range marker.FindAllStringSubmatchIndex(source, -1) {
		statement := statements[slices.IndexFunc(statements, func(s ast.Stmt) bool { from, _ := span(s); return from > found[1] })]
		for number, c := range changesAt(source[found[2]:found[3]]) {
			from, to := span(statement)
			switch c.action {
			case skipping:
				insertions = append(insertions, insertion{from, fmt.Sprintf("if !without.Rule(%d) { ", number)}, insertion{to, " }"})
			case adding:
				insertions = append(insertions, insertion{from, fmt.Sprintf("if without.Rule(%d) { %s }; ", number, c.code)})
			case using:
				from, to = span(subject(statement))
				other := strings.ReplaceAll(c.code, "$", "("+source[from:to]+")")
				insertions = append(insertions, insertion{from, fmt.Sprintf("without.Pick(%d, %s, ", number, other)}, insertion{to, ")"})
			}
		}
	}
	if len(insertions) > 0 {
		_, end := span(file.Name)
		insertions = append(insertions, insertion{end, `; import "github.com/redlock/redlock/internal/without"`})
	}
	slices.SortStableFunc(insertions, func(a, b insertion) int { return b.at - a.at })
	for _, in := range insertions {
		source = source[:in.at] + in.text + source[in.at:]
	}
	return source, nil
}

// switches is the package that a switchable file imports.
const switches = `package without

import ("os"; "strconv")

var Files = os.DirFS(os.Getenv("WITHOUT_FILES"))
var chosen, _ = strconv.Atoi(os.Getenv("WITHOUT_RULE"))

func Rule(number int) bool { return number == chosen }

func Pick[T any](number int, changed, original T) T {
	if Rule(number) { return changed }
	return original
}
`

func subject(statement ast.Stmt) ast.Expr {
	switch s := statement.(type) {
	case *ast.IfStmt:
		return s.Cond
	case *ast.CaseClause:
		return s.List[0]
	case *ast.AssignStmt:
		return s.Rhs[0]
	case *ast.ReturnStmt:
		return s.Results[0]
	}
	panic(fmt.Sprintf("a %T has no condition or value", statement))
}

// changesAt yields the changes for a marker, each with the number of its rule.
func changesAt(name string) iter.Seq2[int, change] {
	return func(yield func(int, change) bool) {
		for number, r := range rules {
			for _, c := range r.changes {
				if c.marker == name && !yield(number, c) {
					return
				}
			}
		}
	}
}

// luaStatement matches a marker and what follows: a condition of any number of
// lines, or another statement of one line.
var luaStatement = regexp.MustCompile(`-- Rule ([a-z-]+):.*\n(?:\s*--.*\n)*\s*(?:((?:else)?if )((?s:.*?))(\sthen\b)|(return |[\w., \[\]]+ = )?(.*))`)

// changeLua returns a Lua file without one rule.
func changeLua(source string, r rule) string {
	return luaStatement.ReplaceAllStringFunc(source, func(text string) string {
		part := luaStatement.FindStringSubmatch(text)
		i := slices.IndexFunc(r.changes, func(c change) bool { return c.marker == part[1] })
		if i < 0 {
			return text
		}
		before, old, after := part[2]+part[5], part[3]+part[6], part[4]
		switch c := r.changes[i]; {
		case c.action == adding:
			return c.code + "\n" + text
		case c.action == using:
			return before + strings.ReplaceAll(c.code, "$", "("+old+")") + after
		case after != "":
			return before + "false" + after
		}
		return ""
	})
}
