// Package collective describes the calls that all ranks make together, whichever library carries them.
//
// MPI and NCCL trust the ranks to make matching calls, and hang or give wrong sums if they do not. So every
// call begins with an all-gather of headers, whose size is fixed, and its data counts only if they agree.
package collective

import (
	"bytes"
	"errors"
	"fmt"
	"hash/fnv"
	"slices"
	"strings"
	"time"

	"github.com/tenon/tenon"
)

// Package dist exports these, and says what they mean.
var (
	ErrMismatch = errors.New("the ranks disagree")
	ErrLost     = errors.New("a rank has died or hangs")
	ErrPeer     = errors.New("another rank failed")
)

// TimedOut returns the error for a wait that has reached its limit.
func TimedOut(limit time.Duration) error {
	return fmt.Errorf("%w: no answer within %v; if a rank only needs longer, raise TENON_DIST_TIMEOUT", ErrLost, limit)
}

// A Transport carries calls. It takes them one at a time.
type Transport interface {
	// Run and Status are those of a [tenon.Foreign]. After an error that lasts, both keep returning it.
	Run(call *Call, q tenon.Queue, buffers []tenon.Buffer) error
	Status(faulted bool) error
	// Close comes after the device is closed.
	Close() error
}

// A Kind is what a call does to each of its buffers, in place.
type Kind int

// For AllGather and ReduceScatter, a buffer has an equal part for each rank.
const (
	Barrier       Kind = iota // has no buffers
	AllReduce                 // reduces all of it
	Broadcast                 // copies the root's to the others
	AllGather                 // copies each rank's own part to the others
	ReduceScatter             // leaves the reduction of a rank's own part there
)

// A Reduction combines the values of all ranks.
type Reduction int

// The reductions.
const (
	Sum Reduction = iota
	Mean
	Min
	Max
)

// A Call is one collective.
type Call struct {
	Header    Header
	Kind      Kind
	Reduction Reduction
	Root      int
}

// A Header says what a rank is about to do. The kernel of package nccl has the same layout and flags.
type Header struct {
	Digest uint64 // equal for calls that match
	Flags  uint64
	Text   [240]byte // for error messages, padded with zeros
}

// The flags of a header.
const (
	HasData = 1 << iota // data follows it
	Failed              // the rank has abandoned its work, and Text is the error
	Faulted             // the rank's GPU has met a bad index or an overflow
	Final               // the rank makes no more calls
)

// NewHeader returns the header of a call that matches only those with the same identity.
func NewHeader(identity, text string, flags uint64) Header {
	digest := fnv.New64a()
	digest.Write([]byte(identity))
	h := Header{Digest: digest.Sum64(), Flags: flags}
	if room := len(h.Text); len(text) > room {
		text = strings.ToValidUTF8(text[:room-len("...")], "") + "..."
	}
	copy(h.Text[:], text)
	return h
}

func (h *Header) text() []byte { return bytes.TrimRight(h.Text[:], "\x00") }

// Lasts reports whether an error of Compare ends the ranks' work together, even if no data has been queued.
func Lasts(err error, headers []Header) bool {
	return errors.Is(err, ErrMismatch) || slices.ContainsFunc(headers, func(h Header) bool { return h.Flags&Final != 0 })
}

// Compare returns the error that a rank should report for the headers of one call, or nil if the call can go ahead.
// All ranks get an error, or none does. It wraps ErrPeer or ErrMismatch.
func Compare(headers []Header, rank int) error {
	flagged := func(flag uint64) int {
		return slices.IndexFunc(headers, func(h Header) bool { return h.Flags&flag != 0 })
	}
	own := &headers[rank]
	other := slices.IndexFunc(headers, func(h Header) bool { return h.Digest != own.Digest })
	switch failed, faulted := flagged(Failed), flagged(Faulted); {
	case other >= 0 && failed >= 0:
		return fmt.Errorf("%w: rank %d: %s", ErrPeer, failed, headers[failed].text())
	case other >= 0:
		return fmt.Errorf("%w: rank %d is in %s, but rank %d is in %s", ErrMismatch, rank, own.text(), other, headers[other].text())
	case faulted >= 0:
		return fmt.Errorf("%w: rank %d: its GPU met a bad index or an overflow", ErrPeer, faulted)
	}
	return nil
}
