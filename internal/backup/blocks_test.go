package backup

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"testing"

	"github.com/minio/highwayhash"
)

func FuzzScanBlock(f *testing.F) {
	key := sha256.Sum256([]byte("BERTH_LOG-1"))
	record := func(sequence uint64, subject, data string) []byte {
		order := binary.LittleEndian
		stamp := order.AppendUint64(order.AppendUint64(nil, sequence), 1)
		sum := highwayhash.Sum64(slices.Concat(stamp, []byte(subject+data)), key[:])
		length := order.AppendUint32(nil, uint32(headBytes+len(subject+data)+sumBytes))
		return slices.Concat(length, stamp, order.AppendUint16(nil, uint16(len(subject))), []byte(subject+data), order.AppendUint64(nil, sum))
	}
	first := record(7, "berth.log.a", "{}")
	f.Add(record(8, "berth.log.b", "data"), uint16(3))
	f.Add(append([]byte{40, 0, 0, 0x80}, make([]byte, 40)...), uint16(30))
	f.Add([]byte("data"), uint16(headBytes-2))
	f.Fuzz(func(t *testing.T, rest []byte, at uint16) {
		block := slices.Concat(first, rest)
		whole, highest := scanBlock(block, key)
		if whole < len(first) || whole > len(block) || highest < 7 {
			t.Fatalf("what follows a record made it %d whole bytes up to sequence %d", whole, highest)
		}
		if !isTorn(block[whole:]) && len(block)-whole < headBytes {
			t.Errorf("less than a record's head is taken for damage")
		}
		own := record(9, "berth.log.c", string(rest))
		if whole, _ := scanBlock(own, key); whole != len(own) {
			t.Errorf("%d bytes of a record of %d are whole", whole, len(own))
		}
		flipped := int(at) % len(own)
		own[flipped] ^= 1
		// The server's sum leaves out the subject's length.
		if whole, _ := scanBlock(own, key); whole != 0 && flipped != headBytes-2 && flipped != headBytes-1 {
			t.Errorf("a flipped bit in byte %d went unnoticed", flipped)
		}
	})
}
