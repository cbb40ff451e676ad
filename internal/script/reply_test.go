package script

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"
)

func FuzzLockValues(f *testing.F) {
	owner := NewIDs().Next()
	f.Add("redlock:x:" + owner + ":17:1800000000.5:web:1")
	f.Add("redlock:b:" + owner + "::1.0:")
	f.Add("redlock:x:short:1:1:x")
	f.Add("redlock:s")
	f.Fuzz(func(t *testing.T, value string) {
		h := parseHold(value)
		if shown := h.String(); h.Foreign && shown != "another Redlock client" {
			t.Fatalf("somebody's data shows as %q", shown)
		}
		if !h.Foreign && (!strings.Contains(value, ":"+h.Owner+":") || !strings.HasSuffix(value, ":"+h.Label)) {
			t.Fatalf("%q read as %+v", value, h)
		}
	})
}

// asReply turns JSON into what go-redis makes of a reply.
func asReply(v any) any {
	switch v := v.(type) {
	case json.Number:
		n, _ := v.Int64()
		return n
	case []any:
		for i := range v {
			v[i] = asReply(v[i])
		}
	}
	return v
}

func FuzzReplies(f *testing.F) {
	for _, seed := range []string{
		`[[]]`, `[["replica"]]`, `[["voting", "1800000000", "5", "id"], 1, ["behind", "17"]]`, `[[], 2, "broken"]`,
		`[["voting", "1", "5", "id"], 1, ["taken", 250, 1, ["x"]]]`, `[[], 1, ["failed", "OOM"]]`, `[[], 1, "behind"]`, `[[], 1]`,
		`[["out", "1", "5", "id", "nonce", "blank", 12, -1], 1, ["out", "17", 10000]]`,
		`[["voting", "1", "5", "id"], 1, ["ok", "17", 10000, "noeviction", 1, -1, 2, ["x"], [5]]]`,
	} {
		for kind := range Stall {
			f.Add([]byte(seed), uint8(kind))
		}
	}
	f.Fuzz(func(t *testing.T, text []byte, k uint8) {
		var reply []any
		decoder := json.NewDecoder(bytes.NewReader(text))
		if decoder.UseNumber(); decoder.Decode(&reply) != nil {
			t.Skip()
		}
		asReply(reply)
		kind := Kind(k) % (Stall + 1)
		_, replies, err := Decode(nil, reply, []*Op{{Kind: kind}})
		if err != nil {
			return
		}
		r := replies[0]
		needsDetail := r.Code == Behind || r.Code == Taken || (r.Code != Failed && (kind == Read || kind == Inspect))
		switch {
		case r.Code < OK || r.Code > Absent,
			(r.Code == Failed || r.Code == Out) != (r.Err != nil),
			needsDetail && (r.Detail == nil || r.Token < 0 || r.Token > MaxToken):
			t.Fatalf("%s read as %+v", text, r)
		}
	})
}
