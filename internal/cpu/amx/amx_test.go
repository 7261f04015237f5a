package amx

import (
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"runtime"
	"runtime/pprof"
	"slices"
	"sync"
	"testing"
	"unsafe"

	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

var types = []op.DType{op.BFloat16, op.Int8, op.Uint8}

func bestISA() host.ISA { return slices.Max(host.Supported()) }

func needUnit(t *testing.T) {
	if bestISA() != host.AMX {
		t.Skip("needs AMX")
	}
}

// A trial is a product of small whole numbers, which every order of summing gets exactly.
type trial struct {
	Job
	dtype      op.DType
	a, b, sums []byte
}

const trialRow = 4 * 6 * Side // of the sums, in bytes

func newTrial(t op.DType, rows, columns, steps int, random *rand.Rand) *trial {
	x := &trial{dtype: t, a: make([]byte, Room(rows, steps)), b: make([]byte, Room(columns, steps)), sums: make([]byte, op.RoundUp(rows, Side)*trialRow)}
	for _, operand := range [][]byte{x.a, x.b} {
		for at := 0; at < len(operand); at += t.Size() {
			if operand[at] = byte(random.Uint32()); t == op.BFloat16 {
				t.Store(unsafe.Pointer(&operand[at]), float64(random.IntN(33)-16))
			}
		}
	}
	x.Job = Job{
		A: InRows(unsafe.Pointer(&x.a[0]), (steps+1)*StepBytes), B: InStrips(unsafe.Pointer(&x.b[0]), steps),
		To: Sums{unsafe.Pointer(&x.sums[0]), trialRow}, Rows: rows, Columns: columns, Steps: steps,
	}
	x.Ahead = [2]Region{x.B.Region(columns, steps), {First: 64, Rows: 100, Bytes: 70, Row: 1 << 40}} // A bad address does no harm.
	return x
}

// run multiplies, adds the product again, and returns all the memory of the sums.
func (x *trial) run(isa host.ISA) []byte {
	clear(x.sums)
	u, j := NewUnit(isa, x.dtype), x.Job
	u.Multiply(&j)
	j.From = j.To
	u.Multiply(&j)
	return slices.Clone(x.sums)
}

func TestKernelsMatchPortableGo(t *testing.T) {
	needUnit(t)
	random := rand.New(rand.NewPCG(1, 2))
	for _, dtype := range types {
		for i := range 5 * 5 * 2 {
			x := newTrial(dtype, Side*(1+i%5), Side*(1+i/5%5), 1+i%3, random)
			if x.Down = i >= 25; !slices.Equal(x.run(host.AMX), x.run(host.Generic)) {
				t.Errorf("%v: the sums differ for %+v", dtype, x.Job)
			}
		}
	}
}

func TestSubnormalsAndInfinities(t *testing.T) {
	const tiny, inf = 0x1p-130, math.MaxFloat64
	for _, c := range [][3]float64{{tiny, 0x1p100, 0}, {0x1p-100, 0x1p-30, 0}, {0x1p-100, 0x1p-26, 0x1p-126}, {inf, -2, math.Inf(-1)}, {inf, 0, math.NaN()}} {
		var a, b, sums tile
		op.BFloat16.Store(unsafe.Pointer(&a), c[0])
		op.BFloat16.Store(unsafe.Pointer(&b), c[1])
		NewUnit(bestISA(), op.BFloat16).Multiply(&Job{
			A: InStrips(unsafe.Pointer(&a), 1), B: InStrips(unsafe.Pointer(&b), 1), To: Sums{unsafe.Pointer(&sums), StepBytes}, Rows: 1, Columns: 1, Steps: 1,
		})
		if got := float64(math.Float32frombits(sums[0][0])); fmt.Sprint(got) != fmt.Sprint(c[2]) || sums[1][0] != 0 {
			t.Errorf("%g times %g is %g, want %g; the next row has the bits %#x", c[0], c[1], got, c[2], sums[1][0])
		}
	}
}

// Many more goroutines than threads multiply, while the profiler and the collector interrupt them with signals and move them between threads.
func TestUnderPreemption(t *testing.T) {
	needUnit(t)
	runtime.SetCPUProfileRate(2000) // StartCPUProfile prints that it keeps this rate.
	if err := pprof.StartCPUProfile(io.Discard); err == nil {
		defer pprof.StopCPUProfile()
	}
	var workers, collector sync.WaitGroup
	done := make(chan struct{})
	collector.Go(func() {
		for {
			select {
			case <-done:
				return
			default:
				runtime.GC()
			}
		}
	})
	for i := range 8 * runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			x := newTrial(types[i%len(types)], 48, 80, 16, rand.New(rand.NewPCG(uint64(i), 2)))
			want := x.run(host.Generic)
			for round := range 1000 {
				if x.Down = round%2 == 0; !slices.Equal(x.run(host.AMX), want) {
					t.Errorf("goroutine %d got wrong sums in round %d", i, round)
					return
				}
				if round%16 == 0 {
					runtime.Gosched()
				}
			}
		})
	}
	workers.Wait()
	close(done)
	collector.Wait()
}

func TestPack(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for i := range 400 {
		isa, dtype, columns := []host.ISA{host.Generic, bestISA()}[i%2], types[i/2%2], i/4%2 == 0
		p, size := NewPacker(isa, dtype), dtype.Size()
		from := Lines{Count: 1 + random.IntN(50), Depth: 1 + random.IntN(150)}
		strides := [][2]int{{from.Depth + 3, 1}, {1, from.Count + 3}, {2 * from.Depth, 2}}[random.IntN(3)]
		source := make([]byte, (from.Count*strides[0]+from.Depth*strides[1])*size)
		for at := range source {
			source[at] = byte(1 + random.IntN(255))
		}
		from.First, from.Line, from.Element = unsafe.Pointer(&source[0]), strides[0]*size, strides[1]*size
		steps := p.Steps(from.Depth)
		room := slices.Repeat([]byte{0xff}, Room(from.Count, steps))
		to := InStrips(unsafe.Pointer(&room[0]), steps)
		p.Pack(to, from, columns)
		for n := range from.Count * steps * StepBytes {
			line, at := n%from.Count, n/from.Count
			row, word, want := line%Side, at%StepBytes/wordBytes, byte(0)
			if columns {
				row, word = word, row
			}
			if at < from.Depth*size {
				want = source[line*from.Line+at/size*from.Element+at%size]
			}
			if got := room[line/Side*to.Strip+at/StepBytes*to.Step+row*to.Row+word*wordBytes+at%wordBytes]; got != want {
				t.Fatalf("%v, %v, columns %t, %+v: byte %d of line %d is %d, want %d", isa, dtype, columns, from, at, line, got, want)
			}
		}
	}
}
