package redlock

import (
	"crypto/rand"
	"encoding/base64"
	"encoding/binary"
	"hash/crc32"
	"strings"

	"github.com/redlock/redlock/internal/script"
)

const receiptPrefix = "rl1_"

// A receipt lets its bearer pass a reservation. The nodes know only a digest of its secret.
type receipt struct {
	secret string
	names  []string
}

func newReceipt(names []string) *receipt { return &receipt{rand.Text(), names} }

func (r *receipt) id() string { return script.Digest(r.secret) }

// String returns one word that is safe in a shell: the secret and the names, each
// after its length, and a checksum.
func (r *receipt) String() string {
	var data []byte
	for _, text := range append([]string{r.secret}, r.names...) {
		data = append(binary.AppendUvarint(data, uint64(len(text))), text...)
	}
	return receiptPrefix + base64.RawURLEncoding.EncodeToString(binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data)))
}

// ReceiptNames returns the names that a receipt from [Lock.Detach] is for, without asking the nodes.
func ReceiptNames(receipt string) ([]string, error) {
	parsed, err := parseReceipt(receipt)
	if err != nil {
		return nil, err
	}
	return parsed.names, nil
}

// parseReceipt never quotes its input, which is a credential.
func parseReceipt(text string) (*receipt, error) {
	text, ok := strings.CutPrefix(strings.TrimSpace(text), receiptPrefix)
	if !ok {
		return nil, badSetting("Receipt", "is empty or is no receipt; one starts with %s", receiptPrefix)
	}
	damaged := badSetting("Receipt", "is damaged; pass it on whole, as one word")
	data, err := base64.RawURLEncoding.Strict().DecodeString(text)
	end := len(data) - crc32.Size
	if err != nil || end < 0 || binary.BigEndian.Uint32(data[end:]) != crc32.ChecksumIEEE(data[:end]) {
		return nil, damaged
	}
	var texts []string
	for data = data[:end]; len(data) > 0; {
		size, n := binary.Uvarint(data)
		if n <= 0 || size > uint64(len(data)-n) {
			return nil, damaged
		}
		texts, data = append(texts, string(data[n:n+int(size)])), data[n+int(size):]
	}
	if len(texts) < 2 {
		return nil, damaged
	}
	return &receipt{texts[0], texts[1:]}, nil
}
