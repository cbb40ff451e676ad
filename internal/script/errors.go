package script

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// ErrConfig matches every error that waiting cannot cure.
var ErrConfig = errors.New("redlock: mistake in the call or the set-up")

// A ConfigError is a node error that waiting cannot cure. It says what can.
type ConfigError struct {
	Reason string
	Final  bool // it stays one even on a node that has voted before
}

func (r *ConfigError) Error() string { return r.Reason }
func (r *ConfigError) Unwrap() error { return ErrConfig }

// ConfigErrorf returns a ConfigError that goes to the user as it is, not as one node's.
func ConfigErrorf(format string, args ...any) error {
	return &ConfigError{Reason: "redlock: " + fmt.Sprintf(format, args...)}
}

var (
	// ErrData is the refusal of a name whose key is not a lock.
	ErrData = &ConfigError{Reason: "the name is a key that holds data, not a lock; choose another name or set a Prefix"}
	// ErrCluster is the refusal of a cluster's server as a node of its own.
	ErrCluster = &ConfigError{Reason: "it runs in cluster mode; list only servers of that cluster, or only independent ones, and use Dial or NewCluster for a cluster"}

	errReplica   = &ConfigError{Reason: "it is a replica; list independent masters, which do not replicate each other"}
	errAuth      = &ConfigError{Reason: "wrong or missing user name or password"}
	errFormat    = &ConfigError{Reason: "its lock data has a newer format; upgrade this client", Final: true}
	errKeyDenied = &ConfigError{Reason: "its ACL denies a key that the lock needs; check Prefix, the name, and the ACL line in docs/operations.md"}
	errNoInfo    = &ConfigError{Reason: "INFO is denied, so a restart would go unnoticed; run ACL SETUSER <user> +info. " +
		"TrustNodes is safe only on a server that has no replica and saves no file"}
)

// A WriteRefusal is the error of a node that answers, but takes no new locks.
type WriteRefusal struct{ reason string }

func (r *WriteRefusal) Error() string { return "it refuses writes: " + r.reason }

// A Cause is why a node went out.
type Cause string

// The causes that the client acts on.
const (
	Struck Cause = "struck" // another server has taken its place
	Older  Cause = "older"  // clients of format 1 are using it
)

// A Quarantine is the error of a node that does not vote because it may have lost data.
type Quarantine struct {
	Why    Cause
	Waited time.Duration
}

func (q *Quarantine) Error() string {
	cause := "restarted or failed over"
	switch q.Why {
	case Older:
		return fmt.Sprintf("clients of an older version use it; it is upgraded once they have all stopped, in %v at the soonest", (-q.Waited).Round(time.Millisecond))
	case "migrated":
		return "it has just been upgraded from an older version, and waits for the others"
	case "blank":
		cause = "is new or was wiped"
	case Struck:
		cause = "was replaced by another server"
	}
	return fmt.Sprintf("quarantined %v ago because it %s", min(q.Waited, 24*time.Hour).Round(time.Millisecond), cause)
}

// IsServerError reports whether the server gave the error, over a working connection.
func IsServerError(err error) bool {
	_, ok := errors.AsType[redis.Error](err)
	return ok
}

// Explain turns an error from the server into one for the user.
func Explain(text string) error {
	text, _, _ = strings.Cut(strings.TrimSpace(text), ", with args beginning with") // which may be the password
	text, _, _ = strings.Cut(text, " script: ")
	has := func(parts ...string) bool {
		return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(text, part) })
	}
	switch {
	case has("REDLOCK newer format"):
		return errFormat
	case has("REDLOCK no info"):
		return errNoInfo
	case has("DENIED Redis is running in protected mode", "DENIED Valkey is running in protected mode"):
		return &ConfigError{Reason: "it is in protected mode, and takes connections only from its own machine; give it a password"}
	case has("permissions to access", "can't access"):
		return errKeyDenied
	case has("NOPERM", "can't run this command", "ACL failure"):
		return &ConfigError{Reason: "its ACL denies a command that locks need; see the ACL line in docs/operations.md (" + text + ")"}
	case has("WRONGPASS", "NOAUTH", "unauthenticated", "invalid password", "AUTH <password>", "'auth'", "`auth`"):
		return errAuth
	case has("READONLY", "MASTERDOWN"):
		return errReplica
	case has("OOM command", "MISCONF", "NOREPLICAS"):
		return &WriteRefusal{text}
	case has("max number of clients"):
		return errors.New(text + "; raise maxclients")
	case has("unknown command 'eval'", "unknown command `eval`"):
		return &ConfigError{Reason: "it does not run scripts; if it is a Sentinel, write it as redis://host:26379?master_name=NAME"}
	case has("DB index is out of range", "SELECT is not allowed"):
		return &ConfigError{Reason: "it has no database of that number"}
	}
	return errors.New(text)
}

// IsRedirect reports whether only a cluster's server gives the error.
func IsRedirect(err error) bool {
	return slices.ContainsFunc([]string{"MOVED ", "ASK ", "CLUSTERDOWN", "CROSSSLOT"}, func(word string) bool { return redis.HasErrorPrefix(err, word) })
}
