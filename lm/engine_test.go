package lm

import (
	"context"
	"errors"
	"iter"
	"maps"
	"math"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/alloctest"
	"github.com/tenon/tenon/internal/devicetest"
)

func pagesInUse(m *Model) int {
	m.engine.mu.Lock()
	defer m.engine.mu.Unlock()
	return m.engine.pool.used()
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("it never happened that", what)
		}
	}
}

// together runs requests in shared steps, whatever the scheduler does, and returns their ids and errors.
func together(t *testing.T, m *Model, prompts [][]int, options [][]GenerateOption) (ids [][]int, errs []error) {
	var requests []*request
	for i, prompt := range prompts {
		g, err := m.readOptions(options[i])
		must(t, err)
		requests = append(requests, &request{history: &history{temporary: true}, pending: slices.Clone(prompt), sampler: newSampler(g, prompt, m.info.Vocabulary)})
	}
	m.engine.submit(t.Context(), requests...)
	ids, errs = make([][]int, len(prompts)), make([]error, len(prompts))
	for more := true; more; {
		more = false
		for i, r := range requests {
			next, ok, err := m.engine.next(r)
			if errs[i] = err; ok {
				ids[i], more = append(ids[i], next.token), true
			}
		}
	}
	return ids, errs
}

// Requests of every kind of sampling, more than one step holds, end at different times and give what each gives alone.
func TestBatchMatchesAlone(t *testing.T) {
	eachDevice(t, "gemma3-vision", func(t *testing.T, m *Model) {
		var prompts [][]int
		var options [][]GenerateOption
		kinds := append(slices.Sorted(maps.Keys(samplings)), "greedy")
		for i := range 70 {
			prompts = append(prompts, someTokens(i, 1+i%3*i))
			options = append(options, append(exactly(3+i%11, samplings[kinds[i%len(kinds)]]...), Seed(uint64(i))))
		}
		ids, errs := together(t, m, prompts, options)
		must(t, errors.Join(errs...))
		if steps := m.engine.steps; steps > 150 {
			t.Errorf("the requests took %d steps", steps)
		}
		for i, prompt := range prompts {
			if want := generateIDs(t, m, prompt, 3+i%11, options[i]...); !slices.Equal(ids[i], want) {
				t.Errorf("request %d gave %v in the batch, and %v alone", i, ids[i], want)
			}
		}
	})
}

func TestGoroutinesJoinAndLeave(t *testing.T) {
	eachDevice(t, "mistral", func(t *testing.T, m *Model) {
		var group sync.WaitGroup
		for worker := range 12 {
			group.Go(func() {
				q := m.NewSequence()
				defer q.Close()
				for round := range 4 {
					ctx, cancel := context.WithCancel(t.Context())
					prompt, generate, ids := someTokens(worker, 1+worker*round*3), m.GenerateTokens, []int(nil)
					if worker%2 == 1 {
						generate = q.Generate
					}
					for token, err := range generate(ctx, prompt, exactly(25)...) {
						if err != nil {
							if round != 1 || !errors.Is(err, context.Canceled) {
								t.Error(err)
							}
						} else if ids = append(ids, token.ID); len(ids) == worker && round == 1 {
							go cancel()
						} else if len(ids) == worker && round == 2 {
							break
						}
					}
					cancel()
					checkGreedy(t, m, prompt, ids)
				}
			})
		}
		group.Wait()
		if pages := pagesInUse(m); pages != 0 {
			t.Errorf("%d pages are still in use", pages)
		}
	})
}

func TestLongPromptGoesInPieces(t *testing.T) {
	eachDevice(t, "llama3", func(t *testing.T, m *Model) {
		long := someTokens(1, 1100)
		ids, errs := together(t, m, [][]int{long, {1}}, [][]GenerateOption{exactly(4), exactly(4)})
		must(t, errors.Join(errs...))
		checkGreedy(t, m, long, ids[0])
		checkGreedy(t, m, long, generateIDs(t, m, long, 4))

		// A short request ends while the long one is still on its way.
		q, short := m.NewSequence(), &request{history: &history{}, pending: []int{1, 2}}
		prompt := &request{history: q.history, pending: long}
		m.engine.submit(t.Context(), prompt, short)
		if _, _, err := m.engine.next(short); err != nil || len(q.Tokens()) == 0 || len(q.Tokens()) > 512 {
			t.Errorf("got %v, after %d tokens of the prompt", err, len(q.Tokens()))
		}
		m.engine.leave(prompt)
		if len(q.Tokens()) != 0 {
			t.Error("a Feed that ended early left tokens behind")
		}
	})
}

func TestAbsentCallerStallsNobody(t *testing.T) {
	eachDevice(t, "llama3", func(t *testing.T, m *Model) {
		ctx, cancel := context.WithCancel(t.Context())
		next, stop := iter.Pull2(m.GenerateTokens(ctx, []int{5}, StopTokens()))
		defer stop()
		var ids []int
		for range 3 {
			generateIDs(t, m, []int{6}, 3*maxAhead)
			for range maxAhead + 5 {
				token, err, _ := next()
				must(t, err)
				ids = append(ids, token.ID)
			}
		}
		checkGreedy(t, m, []int{5}, ids)
		generateIDs(t, m, []int{6}, 5)
		cancel()
		eventually(t, "the cache was freed", func() bool { return pagesInUse(m) == 0 })
		if _, err, _ := next(); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
	})
}

func TestSequenceReusesItsCache(t *testing.T) {
	eachDevice(t, "gemma3-vision", func(t *testing.T, m *Model) {
		q, text := m.NewSequence(), someTokens(1, 600)
		must(t, q.Feed(t.Context(), text[:599]...))
		for _, kept := range []int{600, 600, 604, 130, 128, 1} {
			prompt, before := slices.Clone(text[:kept]), m.engine.steps
			if kept == 130 {
				prompt = append(prompt, 260, 261)
			}
			ids, err := idsOf(q.Generate(t.Context(), prompt, exactly(5)...))
			must(t, err)
			if text = slices.Concat(prompt, ids); m.engine.steps-before != 5 || !slices.Equal(q.Tokens(), text[:len(text)-1]) {
				t.Errorf("after %d tokens it took %d steps, and left %d tokens", kept, m.engine.steps-before, len(q.Tokens()))
			}
			checkGreedy(t, m, prompt, ids)
		}
		for _, err := range q.Generate(t.Context(), text) {
			must(t, err)
			devicetest.Mentions(t, q.Feed(t.Context(), 1), "in use")
			break
		}
		other := m.NewSequence()
		q.Truncate(2)
		err := m.Feed(t.Context(), []*Sequence{other, q}, [][]int{{264}, {7}})
		if devicetest.Mentions(t, err, "id 264"); !slices.Equal(q.Tokens(), append(text[:2], 7)) || len(other.Tokens()) != 0 {
			t.Errorf("the sequences have %v and %v", q.Tokens(), other.Tokens())
		}
		must(t, other.Feed(t.Context(), 1))
		if q.Close(); !errors.Is(q.Feed(t.Context(), 1), ErrClosed) {
			t.Error("a closed sequence took a token")
		}
		eventually(t, "the dropped sequence was freed", func() bool {
			runtime.GC()
			return pagesInUse(m) == 0
		})
	})
}

// A token whose embedding is NaN fills its sequence's pages with NaN. That reaches no neighbour, nor those pages' next owner.
func TestFailuresStayWithTheirRequests(t *testing.T) {
	const poison, embedding = 263, "model.embed_tokens.weight"
	g := readGolden(t, "mistral")
	g.values[embedding] = g.weights(embedding)
	g.values[embedding][poison*64] = float32(math.NaN())
	path := g.toGGUF(t, "mistral", "F32").write(t)
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		m := mustLoad(t, dev, path, MaxContext(1000), MaxCacheBytes(12*pageLength*1024))
		poisoned := slices.Repeat([]int{poison}, 100)
		prompts := [][]int{{1, 2}, {poison}, poisoned, {poison}, {poison}, {-1}, someTokens(1, 1001), someTokens(1, 900), someTokens(2, 70)}
		options := slices.Repeat([][]GenerateOption{exactly(6)}, len(prompts))
		options[3], options[4] = exactly(6, samplings["top-k"]...), exactly(6, samplings["both"]...)
		ids, errs := together(t, m, prompts, options)
		for i, want := range map[int]error{0: nil, 1: ErrNotFinite, 2: ErrNotFinite, 3: ErrNotFinite, 4: ErrNotFinite, 6: ErrContextFull, 7: ErrCacheFull, 8: nil} {
			if !errors.Is(errs[i], want) {
				t.Errorf("request %d ended with %v, not %v", i, errs[i], want)
			}
		}
		devicetest.Mentions(t, errs[5], "id -1")
		checkGreedy(t, m, prompts[0], ids[0])
		checkGreedy(t, m, prompts[8], ids[8])
		if rows, err := collect(m.Logits(t.Context(), append([]int{1, 2}, poisoned...))); len(rows) != 2 || !errors.Is(err, ErrNotFinite) {
			t.Errorf("got %d rows, and %v", len(rows), err)
		}
		if again := generateIDs(t, m, prompts[0], 6); !slices.Equal(again, ids[0]) {
			t.Errorf("on used pages it gave %v, not %v", again, ids[0])
		}
	})
}

func TestFloat16CacheDoesNotOverflowSilently(t *testing.T) {
	const bias = "model.layers.0.self_attn.k_proj.bias"
	dev, g := devicetest.Open(t, "cpu"), readGolden(t, "qwen2")
	for _, huge := range []float32{1e5, -1e5} {
		g.values[bias] = append(make([]float32, 31), huge)
		path := g.toGGUF(t, "qwen2", "Q8_0").write(t)
		_, err := collect(mustLoad(t, dev, path).GenerateTokens(t.Context(), []int{1, 2, 3}, MaxTokens(2)))
		devicetest.Mentions(t, err, "float16", "FullPrecision")
		generateIDs(t, mustLoad(t, dev, path, FullPrecision()), []int{1, 2, 3}, 2)
	}
}

func TestFullDeviceFailsOneRequest(t *testing.T) {
	path := readGolden(t, "mistral").toGGUF(t, "mistral", "F32").write(t)
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		m := mustLoad(t, dev, path, MaxContext(1<<20))
		ids, errs := together(t, m, [][]int{{1, 2}, someTokens(1, 1<<16), {3}}, slices.Repeat([][]GenerateOption{exactly(70)}, 3))
		if errs[0] != nil || !errors.Is(errs[1], ErrCacheFull) || errs[2] != nil {
			t.Fatalf("the errors are %v", errs)
		}
		checkGreedy(t, m, []int{1, 2}, ids[0])
	}, tenon.WithMemoryLimit(48<<20))
}

func TestCacheFollowsTheTokens(t *testing.T) {
	eachDevice(t, "mistral", func(t *testing.T, m *Model) {
		first, large, last := m.NewSequence(), m.NewSequence(), m.NewSequence()
		texts := [][]int{someTokens(1, 70), someTokens(2, 4200), someTokens(3, 70)}
		for i, q := range []*Sequence{first, large, last} {
			must(t, q.Feed(t.Context(), texts[i]...))
		}
		perToken := m.Info().CacheBytesPerToken
		if bytes := m.CacheBytes(); bytes < 4340*perToken || bytes > 9000*perToken {
			t.Errorf("the cache has room for %d tokens", bytes/perToken)
		}
		large.Close()
		eventually(t, "the cache shrank", func() bool { return m.CacheBytes() <= 20*pageLength*perToken })
		for i, q := range map[int]*Sequence{0: first, 2: last} {
			ids, err := idsOf(q.Generate(t.Context(), texts[i], exactly(10)...))
			must(t, err)
			checkGreedy(t, m, texts[i], ids)
		}
	}, MaxContext(1<<20))
}

func TestStepsAllocateNoDeviceMemory(t *testing.T) {
	eachDevice(t, "mistral", func(t *testing.T, m *Model) {
		dev := m.engine.runner.device
		next, stop := iter.Pull2(m.GenerateTokens(t.Context(), []int{1}, StopTokens()))
		defer stop()
		step := func() {
			_, err, _ := next()
			must(t, err)
		}
		step()
		before := dev.Memory()
		if objects := alloctest.PerRun(50, step); objects > 12 || dev.Memory() != before || len(m.engine.runner.graphs) != 1 {
			t.Errorf("a step allocates %.1f objects, and the memory went from %+v to %+v", objects, before, dev.Memory())
		}
	})
}

func TestMemoryStaysFlat(t *testing.T) {
	eachDevice(t, "mistral", func(t *testing.T, m *Model) {
		run := func(requests int) (heap uint64, device int) {
			for i := range requests {
				generateIDs(t, m, someTokens(i, 1+i%4), 100, Temperature(1), TopP(0.9), RepetitionPenalty(1.1))
			}
			var stats runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&stats)
			return stats.HeapAlloc, m.engine.runner.device.Memory().Reserved
		}
		heap, device := run(4)
		if laterHeap, laterDevice := run(100); laterHeap > heap+200_000 || laterDevice != device {
			t.Errorf("in 10,000 steps the heap went from %d to %d bytes, and the device from %d to %d", heap, laterHeap, device, laterDevice)
		}
	})
}

func TestCloseEndsRequests(t *testing.T) {
	eachDevice(t, "mistral", func(t *testing.T, m *Model) {
		var started, ended sync.WaitGroup
		for range 4 {
			started.Add(1)
			ended.Go(func() {
				var last error
				begin := sync.OnceFunc(started.Done)
				for _, last = range m.GenerateTokens(t.Context(), []int{1}, StopTokens(), Temperature(1), TopP(0.5)) {
					begin()
				}
				if !errors.Is(last, ErrClosed) {
					t.Errorf("got %v", last)
				}
			})
		}
		started.Wait()
		must(t, m.Close())
		ended.Wait()
		if _, err := collect(m.Logits(t.Context(), []int{1})); !errors.Is(err, ErrClosed) || m.engine.runner.device.Memory().InUse != 0 {
			t.Errorf("got %v, with %d bytes in use", err, m.engine.runner.device.Memory().InUse)
		}
	}, MaxContext(1<<20))
}
