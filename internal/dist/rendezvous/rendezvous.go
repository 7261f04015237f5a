// Package rendezvous lets ranks exchange one small record each, such as NCCL's id, under a launcher that brings no MPI.
// Every connection is closed before it returns, and no tensor passes through it.
package rendezvous

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"time"

	"github.com/tenon/tenon/internal/dist/launcher"
)

const (
	// mostRecordBytes bounds what is read for one rank.
	mostRecordBytes = 4 << 10
	retryInterval   = 20 * time.Millisecond
)

// AllGather returns the records of all ranks, once all have joined. Rank 0 listens at the place's address,
// unless torchrun's store is there already. When ctx ends, the error says who was missing.
func AllGather(ctx context.Context, p launcher.Place, record json.RawMessage) (records []json.RawMessage, err error) {
	switch {
	case p.HasStore:
		records, err = throughStore(ctx, p, record)
	case p.Rank == 0:
		records, err = host(ctx, p, record)
	default:
		records, err = visit(ctx, p, record)
	}
	if err != nil {
		return nil, fmt.Errorf("the rendezvous at %s: %w", p.Address, err)
	}
	return records, nil
}

func absent(ctx context.Context, ranks []int) error {
	const shown = 8
	if len(ranks) > shown {
		return fmt.Errorf("ranks %v and %d more did not join: %w", ranks[:shown], len(ranks)-shown, context.Cause(ctx))
	}
	return fmt.Errorf("ranks %v did not join: %w", ranks, context.Cause(ctx))
}

// dial returns a connection that lasts until hangUp is called or ctx ends.
func dial(ctx context.Context, address string) (conn net.Conn, hangUp func(), err error) {
	if conn, err = new(net.Dialer).DialContext(ctx, "tcp", address); err != nil {
		return nil, nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	return conn, func() {
		stop()
		_ = conn.Close()
	}, nil
}

// pause waits before another try. It fails if ctx ends first.
func pause(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(retryInterval):
		return nil
	}
}
