// Package script is the nodes' side of the protocol: the keys, the Lua, and the
// encoding of its arguments and replies. No other package knows any of them.
package script

import (
	"embed"
	"io/fs"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"
)

//go:embed lua/*.lua
var luaFiles embed.FS

// ClaimFence raises a fence to a token; see lua/fence.lua.
var ClaimFence = redis.NewScript(source("fence"))

// A program is one script, put together when it is first needed.
type program struct{ text, hash string }

func lazily(name string) func() *program {
	return sync.OnceValue(func() *program {
		text := source(name)
		return &program{text, redis.NewScript(text).Hash()}
	})
}

var (
	audit, renew, install, found = lazily("audit"), lazily("renew"), lazily("install"), lazily("found")

	programs = [...]func() *program{
		Acquire: lazily("acquire"), Peek: lazily("peek"), Renew: renew, Raise: renew, Reserve: lazily("reserve"),
		Release: lazily("release"), Finish: lazily("finish"), Inspect: lazily("inspect"), Read: lazily("read"),
		Sweep: lazily("sweep"), Scan: lazily("scan"), Promise: lazily("promise"), Store: lazily("store"),
		Install: install, Drop: install, Claim: found, Erase: found, Stall: found,
	}
)

// source returns a script without its comments, and with the shared files that it
// names in "--include" lines.
func source(name string) string {
	text, err := fs.ReadFile(luaFiles, "lua/"+name+".lua")
	if err != nil {
		panic(err)
	}
	var script strings.Builder
	for line := range strings.Lines(string(text)) {
		line = strings.TrimLeft(line, " \r\n")
		if names, ok := strings.CutPrefix(line, "--include "); ok {
			for shared := range strings.FieldsSeq(names) {
				script.WriteString(source("shared_" + shared))
			}
		} else if !strings.HasPrefix(line, "--") {
			script.WriteString(line)
		}
	}
	return script.String()
}

// Sources returns the scripts that operations run.
func Sources() (sources []string) {
	for _, p := range programs {
		sources = append(sources, p().text)
	}
	return slices.Compact(sources)
}

// NameOf returns which script a command runs, given its source or hash, or "".
// Tests use it to pick the calls that they delay or repeat.
func NameOf(sourceOrHash string) string { return names()[sourceOrHash] }

var names = sync.OnceValue(func() map[string]string {
	names := map[string]string{}
	files, _ := fs.Glob(luaFiles, "lua/*.lua")
	for _, file := range files {
		name := strings.TrimSuffix(path.Base(file), ".lua")
		p := lazily(name)()
		names[p.text], names[p.hash] = name, name
	}
	return names
})
