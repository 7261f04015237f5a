package rendezvous

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"

	"github.com/tenon/tenon/internal/dist/launcher"
)

// A store is a client of torchrun's TCPStore, as it is from PyTorch 2.2 on. A request is one byte and then its
// arguments, each a 64-bit length and that many bytes. After the first error, every request does nothing.
type store struct {
	conn  net.Conn
	limit uint64 // on a value's bytes
	err   error
}

const (
	requestValidate, requestSet, requestGet, requestCheck = 0, 1, 3, 5

	storeMagic = 0x3c85f7ce
	keyPrefix  = "/tenon/"
)

func (s *store) send(request []byte, arguments ...[]byte) {
	for _, argument := range arguments {
		request = append(binary.LittleEndian.AppendUint64(request, uint64(len(argument))), argument...)
	}
	if s.err == nil {
		_, s.err = s.conn.Write(request)
	}
}

func (s *store) receive(length uint64) []byte {
	if s.err == nil && length > s.limit {
		s.err = fmt.Errorf("it sent a value of %d bytes", length)
	}
	if s.err != nil {
		return nil
	}
	data := make([]byte, length)
	if _, s.err = io.ReadFull(s.conn, data); s.err != nil {
		return nil
	}
	return data
}

func (s *store) set(key string, value []byte) {
	s.send([]byte{requestSet}, []byte(keyPrefix+key), value)
}

// get returns nil for a key that has not been set.
func (s *store) get(key string) []byte {
	const ready = 0
	s.send(binary.LittleEndian.AppendUint64([]byte{requestCheck}, 1), []byte(keyPrefix+key))
	if answer := s.receive(1); answer == nil || answer[0] != ready {
		return nil
	}
	s.send([]byte{requestGet}, []byte(keyPrefix+key))
	if length := s.receive(8); length != nil {
		return s.receive(binary.LittleEndian.Uint64(length))
	}
	return nil
}

// An entry is a rank's record in the store. The store outlives a restart of the ranks, so it may have stale
// entries. A fresh one has rank 0's nonce as its Round, and a fresh list has the reader's own Nonce.
type entry struct {
	Round, Nonce string
	Record       json.RawMessage
}

// throughStore exchanges the records through torchrun's store, so that nothing else has to listen.
func throughStore(ctx context.Context, p launcher.Place, record json.RawMessage) ([]json.RawMessage, error) {
	conn, hangUp, err := dial(ctx, p.Address)
	if err != nil {
		return nil, fmt.Errorf("torchrun's store: %w", err)
	}
	defer hangUp()
	s := &store{conn: conn, limit: uint64(p.Size) * mostRecordBytes}
	s.send(binary.LittleEndian.AppendUint32([]byte{requestValidate}, storeMagic))
	exchange := s.follow
	if p.Rank == 0 {
		exchange = s.lead
	}
	entries, missing := exchange(ctx, p, entry{Nonce: rand.Text(), Record: record})
	switch {
	case missing != nil && ctx.Err() != nil:
		return nil, absent(ctx, missing)
	case entries == nil && ctx.Err() != nil:
		return nil, fmt.Errorf("not all ranks joined: %w", context.Cause(ctx))
	case s.err != nil:
		return nil, fmt.Errorf("torchrun's store, which must be that of PyTorch 2.2 or later: %w", s.err)
	}
	records := make([]json.RawMessage, p.Size)
	for i, e := range entries {
		records[i] = e.Record
	}
	return records, nil
}

func entryKey(rank int) string { return "rank/" + strconv.Itoa(rank) }

// lead is rank 0's part. It starts a round, collects the entries of that round, and publishes them.
func (s *store) lead(ctx context.Context, p launcher.Place, own entry) (entries []entry, missing []int) {
	s.set("round", []byte(own.Nonce))
	entries = make([]entry, p.Size)
	entries[0] = own
	for rank := 1; rank < p.Size; rank++ {
		missing = append(missing, rank)
	}
	for len(missing) > 0 {
		if s.err != nil || pause(ctx) != nil {
			return nil, missing
		}
		missing = slices.DeleteFunc(missing, func(rank int) bool {
			return json.Unmarshal(s.get(entryKey(rank)), &entries[rank]) == nil && entries[rank].Round == own.Nonce
		})
	}
	list, _ := json.Marshal(entries) // The records are valid JSON.
	s.set("list", list)
	s.get("round") // Its answer shows that the store has the list, so the connection may close.
	return entries, nil
}

// follow is the part of the other ranks. It answers each round that it sees, until a list has its entry.
func (s *store) follow(ctx context.Context, p launcher.Place, own entry) (entries []entry, missing []int) {
	for s.err == nil && pause(ctx) == nil {
		if round := s.get("round"); round != nil && string(round) != own.Round {
			own.Round = string(round)
			text, _ := json.Marshal(own)
			s.set(entryKey(p.Rank), text)
		}
		if json.Unmarshal(s.get("list"), &entries) == nil && len(entries) == p.Size && entries[p.Rank].Nonce == own.Nonce {
			return entries, nil
		}
	}
	return nil, nil
}
