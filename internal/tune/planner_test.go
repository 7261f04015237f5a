package tune

import (
	"errors"
	"math"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

// A script says how an algorithm behaves. It is named after its position.
type script struct {
	time, firstTime    time.Duration
	workspace          int
	refuses, reluctant bool
}

// A scripted back end has a clock that only its plans move.
type scripted struct {
	backend.Backend
	scripts  []script
	hardware string
	clock    time.Duration
}

func (b *scripted) Info() backend.Info {
	return backend.Info{Host: true, Fingerprint: func() string { return b.hardware }}
}

func (b *scripted) Algorithms(op.Family) (list []backend.Algorithm) {
	for i, s := range b.scripts {
		list = append(list, backend.For(strconv.Itoa(i), func(op.Softmax) (*backend.Plan, error) {
			if s.refuses {
				return nil, backend.Refuse("dislikes it")
			}
			next := s.time + s.firstTime
			return &backend.Plan{Workspace: s.workspace, Reluctant: s.reluctant, Run: func(backend.Stream, *backend.Call) error {
				b.clock, next = b.clock+next*time.Millisecond, s.time
				return nil
			}}, nil
		}))
	}
	return list
}

type scriptedStream struct {
	backend.Stream
	clock *time.Duration
}

func (b *scripted) NewStream() (backend.Stream, error) {
	s, err := b.Backend.NewStream()
	return scriptedStream{s, &b.clock}, err
}

func (s scriptedStream) Time(queue func() error) (time.Duration, error) {
	start := *s.clock
	err := queue()
	return *s.clock - start, err
}

func plannerOf(t *testing.T, hardware string, scripts ...script) *Planner {
	b := &scripted{Backend: host.New(host.Generic, 1), scripts: scripts, hardware: hardware}
	pool := backend.NewPool(b, 1<<20)
	t.Cleanup(pool.Close)
	return NewPlanner(b, pool)
}

func pick(p *Planner, length int, r Request) (string, error) {
	if r.Repeats = 1; r.MaxWorkspace == 0 {
		r.MaxWorkspace = math.MaxInt
	}
	plan, err := Lookup(p, &op.Softmax{Type: op.Float32, Rows: 1, Length: length}, r)
	if err != nil {
		return "", err
	}
	return plan.Algorithm, nil
}

func TestChoice(t *testing.T) {
	t.Setenv("TENON_CACHE", "off")
	eleven := make([]script, timedCandidates+1)
	for i := range eleven {
		eleven[i].time = time.Duration(200 - 10*i)
	}
	for name, c := range map[string]struct {
		request Request
		scripts []script
		want    string
	}{
		"the first that is willing":   {Request{}, []script{{refuses: true}, {reluctant: true}, {time: 9}, {time: 1}}, "2"},
		"a reluctant one at need":     {Request{}, []script{{refuses: true}, {reluctant: true}}, "1"},
		"within the cap":              {Request{MaxWorkspace: 10}, []script{{workspace: 11}, {workspace: 10}}, "1"},
		"forced":                      {Request{Algorithm: "1", Mode: Timed}, []script{{time: 1}, {time: 9}}, "1"},
		"a win of 4% is not enough":   {Request{Mode: Timed}, []script{{time: 104}, {time: 100}}, "0"},
		"a win of 6% is":              {Request{Mode: Timed}, []script{{time: 106}, {time: 100}}, "1"},
		"the warm-up does not count":  {Request{Mode: Timed}, []script{{time: 20}, {time: 10, firstTime: 500}}, "1"},
		"timed takes ten":             {Request{Mode: Timed}, eleven, "9"},
		"exhaustive takes all":        {Request{Mode: Exhaustive}, eleven, "10"},
		"a workspace that cannot fit": {Request{Mode: Timed}, []script{{time: 9}, {time: 1, workspace: 1 << 30}}, "0"},
	} {
		if got, err := pick(plannerOf(t, "", c.scripts...), 8, c.request); got != c.want {
			t.Errorf("%s: got %q, %v, want %s", name, got, err, c.want)
		}
	}
}

func TestNoPlanSaysWhy(t *testing.T) {
	p := plannerOf(t, "", script{refuses: true}, script{workspace: 2048})
	for phrase, r := range map[string]Request{
		"0: dislikes it; 1: needs 2.0 KiB of workspace, over the cap of 1 B": {MaxWorkspace: 1},
		"the forced one, 0, refuses: dislikes it":                            {Algorithm: "0"},
		"there are 0, 1": {Algorithm: "fast"},
	} {
		if _, err := pick(p, 8, r); !errors.Is(err, ErrNoPlan) || !strings.Contains(err.Error(), phrase) {
			t.Errorf("got the error %v, want one with %q", err, phrase)
		}
	}
}

func TestDiskCacheHoldsForOneProblemOnOneDevice(t *testing.T) {
	t.Setenv("TENON_CACHE", t.TempDir())
	for i, c := range []struct {
		hardware string
		length   int
		mode     Mode
		timings  int
	}{
		{"a", 8, Timed, 1}, {"a", 8, Timed, 0}, {"a", 7, Timed, 1}, {"b", 8, Timed, 1},
		{"a", 8, Exhaustive, 1}, {"a", 9, Exhaustive, 1}, {"a", 9, Timed, 0},
	} {
		p := plannerOf(t, c.hardware, script{time: 2}, script{time: 1})
		if got, err := pick(p, c.length, Request{Mode: c.mode}); got != "1" || p.Timings() != c.timings {
			t.Errorf("process %d picked %q, %v, after %d timings; want 1 after %d", i, got, err, p.Timings(), c.timings)
		}
	}
}

func TestPlansInMemoryAreBounded(t *testing.T) {
	p := plannerOf(t, "", script{})
	for length := 1; length < 3*generationSize; length++ {
		if _, err := pick(p, length, Request{}); err != nil {
			t.Fatal(err)
		}
	}
	if kept := len(p.young) + len(p.old); kept > 2*generationSize {
		t.Errorf("%d plans are kept", kept)
	}
}
