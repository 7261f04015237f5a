package rendezvous

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/internal/dist/disttest"
	"github.com/tenon/tenon/internal/dist/launcher"
)

type outcome struct {
	records string
	err     error
}

func start(ctx context.Context, p launcher.Place, record int) <-chan outcome {
	result := make(chan outcome, 1)
	go func() {
		records, err := AllGather(ctx, p, json.RawMessage(fmt.Sprint(record)))
		result <- outcome{fmt.Sprintf("%s", records), err}
	}()
	return result
}

func places(t *testing.T, size int) func(rank int) launcher.Place {
	address := "127.0.0.1:" + disttest.FreePort(t)
	return func(rank int) launcher.Place {
		return launcher.Place{Rank: rank, Size: size, Address: address, Job: "ours"}
	}
}

// connect waits until rank 0 listens, and sends it some text.
func connect(t *testing.T, address, text string) net.Conn {
	for {
		conn, err := net.Dial("tcp", address)
		if err != nil {
			time.Sleep(time.Millisecond)
			continue
		}
		t.Cleanup(func() { _ = conn.Close() })
		_, _ = conn.Write([]byte(text)) // The listener may have hung up already.
		return conn
	}
}

func greeting(job string, rank, size int) string {
	text, _ := json.Marshal(hello{protocol, job, rank, size, json.RawMessage("666")})
	return string(text)
}

func TestStrayAndStaleConnectionsChangeNothing(t *testing.T) {
	place := places(t, 3)
	address, early := place(0).Address, start(t.Context(), place(1), 11) // It starts before rank 0 listens.
	first := start(t.Context(), place(0), 10)
	for _, text := range []string{"", "GET / HTTP/1.1\r\n\r\n", strings.Repeat("[", 1<<16), greeting("theirs", 2, 3), greeting("ours", 2, 4), greeting("ours", 7, 3), greeting("ours", 0, 3)} {
		connect(t, address, text)
	}
	for _, rank := range []int{1, 2} {
		_ = connect(t, address, greeting("ours", rank, 3)).Close()
	}
	time.Sleep(200 * time.Millisecond)
	for _, result := range []<-chan outcome{start(t.Context(), place(2), 12), early, first} {
		if got := <-result; got != (outcome{records: "[10 11 12]"}) {
			t.Errorf("got %+v", got)
		}
	}
	if conn, err := net.Dial("tcp", address); err == nil {
		t.Errorf("it still listens (%v)", conn.Close())
	}
}

func TestMissingRanksAreNamed(t *testing.T) {
	place := places(t, 4)
	short, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	first, second := start(short, place(0), 0), start(t.Context(), place(2), 0)
	connect(t, place(0).Address, greeting("ours", 1, 2))
	devicetest.Mentions(t, (<-first).err, "ranks [1 3] did not join", "expects 2 ranks")
	devicetest.Mentions(t, (<-second).err, "ranks [1 3] did not join")
	devicetest.Mentions(t, (<-start(short, place(1), 0)).err, "rank 0 did not answer")
}

func TestTwoProcessesWithOneRank(t *testing.T) {
	place := places(t, 3)
	for _, result := range []<-chan outcome{start(t.Context(), place(0), 0), start(t.Context(), place(1), 0), start(t.Context(), place(1), 0)} {
		devicetest.Mentions(t, (<-result).err, "two processes say that they are rank 1")
	}
}

func TestPortIsTaken(t *testing.T) {
	p := places(t, 2)(0)
	listener, err := net.Listen("tcp", p.Address)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = listener.Close() }()
	devicetest.Mentions(t, (<-start(t.Context(), p, 0)).err, p.Address, "a free port")
}

// TestThroughTorchrunsStore meets twice, as ranks do that torchrun has restarted.
func TestThroughTorchrunsStore(t *testing.T) {
	if os.Getenv("TORCHELASTIC_RUN_ID") == "" {
		if output, err := disttest.Torchrun(t)(t, 3, nil, "-test.run", t.Name()); err != nil {
			t.Fatalf("%v\n%s", err, output)
		}
		return
	}
	p, err := launcher.Read(os.Getenv)
	if err != nil || !p.HasStore {
		t.Fatalf("got %+v (%v)", p, err)
	}
	for round, want := range []string{"[0 1 2]", "[10 11 12]"} {
		time.Sleep(time.Duration((2-p.Rank)*round) * 100 * time.Millisecond) // The others see rank 0's stale round first.
		if got := <-start(t.Context(), p, 10*round+p.Rank); got != (outcome{records: want}) {
			t.Errorf("got %+v, want %s", got, want)
		}
	}
}
