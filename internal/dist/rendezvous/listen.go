package rendezvous

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"time"

	"github.com/tenon/tenon/internal/dist/collective"
	"github.com/tenon/tenon/internal/dist/launcher"
)

// A hello is what a rank sends to rank 0, as one JSON value.
type hello struct {
	Protocol   string
	Job        string
	Rank, Size int
	Record     json.RawMessage
}

const protocol = "tenon rendezvous 1"

// A reply is rank 0's answer: all the records, or why the job cannot start.
type reply struct {
	Protocol string
	Records  []json.RawMessage
	Error    string
}

// A guest is a connection that has said hello for this job.
type guest struct {
	hello
	conn net.Conn
	gone chan struct{} // closed when the connection has ended
}

// host listens until every rank has a live connection. One that is not of this job is closed, and one that ends is forgotten.
func host(ctx context.Context, p launcher.Place, record json.RawMessage) ([]json.RawMessage, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", p.Address)
	if err != nil {
		return nil, fmt.Errorf("%w; MASTER_ADDR must be the host of rank 0, and MASTER_PORT a free port there", err)
	}
	open, closeAll := context.WithCancel(context.WithoutCancel(ctx))
	defer closeAll()
	arrivals := make(chan *guest)
	go func() {
		for {
			if conn, err := listener.Accept(); err == nil {
				go admit(open, conn, p.Job, arrivals)
			} else if errors.Is(err, net.ErrClosed) || pause(open) != nil {
				return
			}
		}
	}()
	guests, err := awaitGuests(ctx, p.Size, arrivals)
	_ = listener.Close()

	answer := reply{Protocol: protocol}
	if err != nil {
		answer.Error = err.Error()
	} else {
		answer.Records = make([]json.RawMessage, p.Size)
		answer.Records[0] = record
		for _, g := range guests {
			answer.Records[g.Rank] = g.Record
		}
	}
	text, _ := json.Marshal(answer) // The records are valid JSON.
	const writeLimit = 5 * time.Second
	deadline := time.Now().Add(writeLimit)
	for _, g := range guests {
		_ = g.conn.SetWriteDeadline(deadline)
		_, _ = g.conn.Write(text) // NCCL's own start finds a rank that has died by now.
	}
	return answer.Records, err
}

// admit reads a connection's hello, and then holds the connection open until it or ctx ends.
func admit(ctx context.Context, conn net.Conn, job string, arrivals chan<- *guest) {
	const helloLimit = 10 * time.Second
	g := &guest{conn: conn, gone: make(chan struct{})}
	defer close(g.gone)
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	_ = conn.SetReadDeadline(time.Now().Add(helloLimit))
	if json.NewDecoder(io.LimitReader(conn, mostRecordBytes)).Decode(&g.hello) != nil || g.Protocol != protocol || g.Job != job {
		return
	}
	_ = conn.SetReadDeadline(time.Time{})
	select {
	case arrivals <- g:
		_, _ = io.Copy(io.Discard, io.LimitReader(conn, mostRecordBytes))
	case <-ctx.Done():
	}
}

// leavesWithin reports whether the connection has ended, or does so in the given time.
func (g *guest) leavesWithin(wait time.Duration) bool {
	select {
	case <-g.gone:
		return true
	case <-time.After(wait):
		return false
	}
}

// awaitGuests returns a guest for each rank but 0. With an error, it returns those who are to be told.
func awaitGuests(ctx context.Context, size int, arrivals <-chan *guest) ([]*guest, error) {
	const grace = 50 * time.Millisecond // for the end of a stale connection to be seen
	byRank, otherSize := make([]*guest, size), 0
	for {
		var present []*guest
		var missing []int
		for rank := 1; rank < size; rank++ {
			if g := byRank[rank]; g != nil && !g.hasLeft() {
				present = append(present, g)
			} else {
				missing = append(missing, rank)
			}
		}
		if missing == nil {
			time.Sleep(grace)
			if !slices.ContainsFunc(present, (*guest).hasLeft) {
				return present, nil
			}
			continue
		}
		select {
		case g := <-arrivals:
			if g.Size != size || g.Rank < 1 || g.Rank >= size {
				otherSize = g.Size
				_ = g.conn.Close()
			} else if earlier := byRank[g.Rank]; earlier == nil || earlier.leavesWithin(grace) {
				byRank[g.Rank] = g
			} else if !g.leavesWithin(grace) {
				return append(present, g), fmt.Errorf("%w: two processes say that they are rank %d", collective.ErrMismatch, g.Rank)
			}
		case <-ctx.Done():
			if otherSize != 0 && otherSize != size {
				return present, fmt.Errorf("%w; a process that expects %d ranks, not %d, was turned away", absent(ctx, missing), otherSize, size)
			}
			return present, absent(ctx, missing)
		}
	}
}

func (g *guest) hasLeft() bool {
	select {
	case <-g.gone:
		return true
	default:
		return false
	}
}

// visit tries until rank 0 answers, as that may start later, and another job may still hold the port.
func visit(ctx context.Context, p launcher.Place, record json.RawMessage) ([]json.RawMessage, error) {
	last := ""
	for {
		answer, err := ask(ctx, p, record)
		switch {
		case err == nil && answer.Error != "":
			return nil, fmt.Errorf("%w: rank 0: %s", collective.ErrPeer, answer.Error)
		case err == nil:
			return answer.Records, nil
		case ctx.Err() == nil:
			last = fmt.Sprintf(" (%v)", err)
		}
		if pause(ctx) != nil {
			return nil, fmt.Errorf("rank 0 did not answer%s: %w", last, context.Cause(ctx))
		}
	}
}

func ask(ctx context.Context, p launcher.Place, record json.RawMessage) (answer reply, err error) {
	conn, hangUp, err := dial(ctx, p.Address)
	if err != nil {
		return answer, err
	}
	defer hangUp()
	if err := json.NewEncoder(conn).Encode(hello{protocol, p.Job, p.Rank, p.Size, record}); err != nil {
		return answer, err
	}
	err = json.NewDecoder(io.LimitReader(conn, int64(p.Size)*mostRecordBytes)).Decode(&answer)
	if err != nil || answer.Protocol != protocol || answer.Error == "" && len(answer.Records) != p.Size {
		return answer, errors.New("what listens there is not rank 0 of this job, or expects another number of ranks")
	}
	return answer, nil
}
