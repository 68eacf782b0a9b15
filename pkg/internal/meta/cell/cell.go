// Package cell stores a few numbers and a string at a fixed place in a file of the
// run folder. Other processes read a cell without a lock, and its writer may be killed
// at any instant, so a cell starts with a checksum. A torn one, or junk, reads as empty.
package cell

import (
	"encoding/binary"

	"github.com/sluice-cni/sluice/pkg/internal/sys/digest"
)

// A cell is its checksum, the length of the rest, the numbers, and the string.
const (
	checksumSize = 8
	headerSize   = checksumSize + 8
)

var order = binary.LittleEndian

// Size returns the bytes that a cell takes.
func Size(numbers, textBytes int) int { return headerSize + 8*numbers + textBytes }

// Encode returns a cell.
func Encode(text string, numbers ...int64) []byte {
	b := make([]byte, checksumSize, Size(len(numbers), len(text)))
	b = order.AppendUint64(b, uint64(8*len(numbers)+len(text)))
	for _, n := range numbers {
		b = order.AppendUint64(b, uint64(n))
	}
	b = append(b, text...)
	order.PutUint64(b, digest.Of(string(b[checksumSize:])))
	return b
}

// Decode reads the cell at the start of b. If there is none, it changes no number.
func Decode(b []byte, numbers ...*int64) (text string, ok bool) {
	if len(b) < headerSize {
		return "", false
	}
	length := order.Uint64(b[checksumSize:])
	if length < uint64(8*len(numbers)) || length > uint64(len(b)-headerSize) {
		return "", false
	}
	if b = b[:headerSize+length]; order.Uint64(b) != digest.Of(string(b[checksumSize:])) {
		return "", false
	}
	b = b[headerSize:]
	for _, n := range numbers {
		*n, b = int64(order.Uint64(b)), b[8:]
	}
	return string(b), true
}
