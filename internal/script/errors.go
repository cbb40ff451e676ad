package script

import (
	"errors"
	"fmt"
	"strings"
	"time"
)

// ErrConfig matches every error that waiting cannot cure.
var ErrConfig = errors.New("redlock: mistake in the call or the set-up")

// A ConfigError is a node error that waiting cannot cure. It says what can.
type ConfigError struct{ Reason string }

func (r *ConfigError) Error() string { return r.Reason }
func (r *ConfigError) Unwrap() error { return ErrConfig }

// ErrData is the refusal of a name whose key is not a lock.
var ErrData = &ConfigError{"the name is a key that holds data, not a lock; choose another name or set a Prefix"}

var (
	errReplica = &ConfigError{"it is a replica; list independent masters, which do not replicate each other"}
	errCluster = &ConfigError{"it runs in cluster mode; list independent servers with cluster-enabled no"}
	errAuth    = &ConfigError{"wrong or missing user name or password"}
	errNoInfo  = &ConfigError{"INFO is denied, so a restart would go unnoticed; run ACL SETUSER <user> +info, or set TrustNodes"}
	errFormat  = &ConfigError{"its lock data has a newer format; upgrade this client"}

	// guardRefusals is keyed by the words of lua/guard.lua.
	guardRefusals = map[string]*ConfigError{"replica": errReplica, "cluster": errCluster, "no info": errNoInfo, "newer format": errFormat}
)

// A Quarantine is the error of a node that does not vote because it may have lost data.
type Quarantine struct {
	Why    string
	Waited time.Duration
}

func (q *Quarantine) Error() string {
	cause := "restarted or failed over"
	switch q.Why {
	case "blank":
		cause = "is new or was wiped"
	case "evicted":
		cause = "evicted keys"
	}
	return fmt.Sprintf("quarantined %v ago because it %s", q.Waited.Round(time.Millisecond), cause)
}

// Explain turns an error from the server into one for the user.
func Explain(text string) error {
	text, _, _ = strings.Cut(strings.TrimSpace(text), ", with args beginning with") // which may be the password
	has := func(parts ...string) bool {
		for _, part := range parts {
			if strings.Contains(text, part) {
				return true
			}
		}
		return false
	}
	switch {
	case has("WRONGPASS", "NOAUTH", "unauthenticated", "invalid password", "AUTH <password>", "'auth'", "`auth`"):
		return errAuth
	case has("READONLY", "MASTERDOWN"):
		return errReplica
	case has("CROSSSLOT", "CLUSTERDOWN", "MOVED ", "cluster"):
		return errCluster
	case has("NOPERM", "can't run this command", "can't access", "ACL failure"):
		return &ConfigError{"its ACL denies a key or command that locks need; check Prefix and the ACL line in docs/operations.md (" + text + ")"}
	case has("DB index is out of range"):
		return &ConfigError{"it has no database of that number"}
	}
	return errors.New(text)
}
