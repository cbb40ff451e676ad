package node

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"
)

func TestAddressesAsPeopleTypeThem(t *testing.T) {
	for typed, want := range map[string]string{
		"db1":                          "tcp db1:6379",
		"\t DB1.example.com:7000 \r\n": "tcp db1.example.com:7000",
		"10.0.0.1":                     "tcp 10.0.0.1:6379",
		"::1":                          "tcp [::1]:6379",
		"[::1]":                        "tcp [::1]:6379",
		"[2001:db8::1]:7000":           "tcp [2001:db8::1]:7000",
		"REDIS://db1/":                 "tcp db1:6379",
		"Valkey://db1:7000/2":          "tcp db1:7000/2",
		"rediss://db1":                 "tcp db1:6379 tls db1",
		"valkeys://[::1]":              "tcp [::1]:6379 tls ::1",
		"redis://app:p%40ss@db1":       "tcp db1:6379 app p@ss",
		"redis://:p@ss@db1:7000":       "tcp db1:7000  p@ss",
		"redis://s:sp@s1/2?master_name=m&addr=s2&password=p": "tcp sentinel:m/2  p",
		"/run/Redis.sock":                   "unix /run/Redis.sock",
		"unix:/run/redis.sock":              "unix /run/redis.sock",
		"UNIX://:pass@/run/redis.sock?db=1": "unix /run/redis.sock/1  pass",
	} {
		options, err := ParseAddresses([]string{"", typed, " "})
		if err != nil || len(options) != 1 {
			t.Errorf("%q: %v", typed, err)
			continue
		}
		opt := options[0]
		got := opt.Network + " " + opt.String()
		if opt.TLSConfig != nil {
			got += " tls " + opt.TLSConfig.ServerName
		}
		if opt.Password != "" {
			got += fmt.Sprint(" ", opt.Username, " ", opt.Password)
		}
		if got != want {
			t.Errorf("%q is %q, want %q", typed, got, want)
		}
	}
}

func TestMistakesNameTheEntry(t *testing.T) {
	for typed, want := range map[string]string{
		"redis://":                  "node 2: the host is missing",
		":6379":                     "node 2: the host is missing",
		"db2:port":                  `node 2 ("db2"): want host:port`,
		"db2:70000":                 `node 2 ("db2"): the port must be`,
		"db2;db3":                   "several nodes",
		"http://db2":                `node 2 ("db2"): unknown scheme`,
		"redis://hunter2@db2":       `node 2 ("db2"): write a password as`,
		":hunter2@db2":              `node 2 ("db2"): write a password as`,
		"redis://:hunter2/x@db2":    "percent-encoded",
		"redis://:hunter2#x@db2":    "percent-encoded",
		"redis://u:1?hunter2@db2":   "percent-encoded",
		"redis://:hunter2@db2/zero": "database number",
		"db2?password=hunter2":      "database number",
		"unix://redis.sock":         "whole path",
	} {
		_, err := ParseAddresses([]string{"db1", typed})
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v, want %q", typed, err, want)
		}
	}
}

func FuzzAddressesKeepPasswordsSecret(f *testing.F) {
	for _, odd := range []string{"", "@", "/", "?", "#", ",", " ", "%", ":", "://", "1/", "1,", "@x,", "[", "@s3cr3t,x:", "@s3cr3t :"} {
		f.Add("redis://app", odd, "db1:6379")
		f.Add("", odd, "db1/x")
	}
	f.Fuzz(func(t *testing.T, before, odd, after string) {
		const secret = "s3cr3t"
		rest, _ := url.PathUnescape(before + after)
		if strings.Contains(strings.ToLower(before+after+rest), "s3") || strings.ContainsAny(before, "@/") && before != "redis://app" {
			t.Skip()
		}
		list := before + ":" + secret + odd + secret + "@" + after
		for _, addrs := range [][]string{{list}, SplitAddresses(list)} {
			options, err := ParseAddresses(addrs)
			shown := fmt.Sprint(err)
			for _, opt := range options {
				shown += opt.String()
			}
			// Two whole URLs are two nodes, whatever was meant.
			if strings.Contains(shown, secret) && (len(addrs) == 1 || !slices.ContainsFunc(addrs[1:], wholeURL.MatchString)) {
				t.Fatalf("%q shows as %s", addrs, shown)
			}
		}
	})
}
