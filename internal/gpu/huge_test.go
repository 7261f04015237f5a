package gpu

import (
	"bytes"
	"math/rand/v2"
	"testing"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/optest"
	reference "github.com/tenon/tenon/internal/ref"
)

func encode(t op.DType, values []float64) []byte {
	image := make([]byte, len(values)*t.Size())
	for i, v := range values {
		t.Store(unsafe.Pointer(&image[i*t.Size()]), v)
	}
	return image
}

// A batchProblem gives a problem for any length of a batch whose items do not affect each other.
type batchProblem func(n int) op.Desc

func batchProblems() []batchProblem {
	const t = op.Float16
	conv := func(pass op.ConvPass) batchProblem {
		return func(n int) op.Desc { return optest.Convolution(pass, t, n, 2, 2, 1, optest.Square(31, 2, 1, 1)) }
	}
	pool := func(backward bool, stride int) batchProblem {
		return func(n int) op.Desc {
			return op.Pool{Type: t, N: n, Channels: 3, Window: optest.Square(31, 2, stride, 0), Argmax: true, Backward: backward}
		}
	}
	problems := []batchProblem{
		conv(op.ConvForward), conv(op.ConvInputGrad), pool(false, 1), pool(true, 2),
		func(n int) op.Desc { return op.Reduce{Kind: op.ArgMax, Type: t, Outer: n, Length: 1001, Inner: 1} },
		func(n int) op.Desc { return op.Reduce{Type: t, Outer: n, Length: 3, Inner: 1001} },
	}
	for _, backward := range []bool{false, true} {
		problems = append(problems,
			func(n int) op.Desc { return op.Softmax{Type: t, Rows: n, Length: 1001, Backward: backward} },
			func(n int) op.Desc {
				return op.Gather{Type: t, IndexType: op.Int32, Outer: n, Length: 1000, Block: 1, Count: 1001, Backward: backward}
			})
	}
	return append(problems, func(n int) op.Desc {
		return op.CrossEntropy{Type: t, LabelType: op.Int32, Rows: n, Classes: 1001, Backward: true}
	})
}

// huge returns the problem with a batch that takes its first operand past 2³¹ elements.
func (b batchProblem) huge() op.Desc { return b(1<<31/b(1).Operands()[0].Len() + 2) }

// A huge batch of one item repeated must end as that item does alone.
func TestBatchesPast31Bits(t *testing.T) {
	for _, problem := range batchProblems() {
		t.Run(problem(1).String(), func(t *testing.T) {
			r, random := newRig(t), rand.New(rand.NewPCG(5, 6))
			item, whole := problem(1).Operands(), problem.huge().Operands()
			args, want := make([]backend.Ptr, len(item)), make([][]float64, len(item))
			for i, o := range item {
				if o.Role == op.Absent {
					continue
				}
				args[i] = r.alloc(whole[i].Bytes())
				image := make([]byte, o.Bytes())
				o.Offsets(func(at int) {
					v := float64(1+random.IntN(64)) / 64
					if o.Limit > 0 {
						v = float64(random.IntN(o.Limit))
					}
					o.Type.Store(unsafe.Pointer(&image[at*o.Type.Size()]), v)
					want[i] = append(want[i], v)
				})
				r.repeat(args[i], whole[i].Bytes(), image)
			}
			r.must(reference.Run(problem(1), want, nil))
			for _, plan := range r.plans(problem.huge()) {
				for i, o := range item {
					if o.Role.Writes() {
						r.must(r.handle.Fill(address(args[i]), 0xff, whole[i].Bytes()))
					}
				}
				r.must(plan.Run(r.stream, &backend.Call{Args: args, Workspace: r.alloc(plan.Workspace)}))
				r.must(r.Sync())
				for i, o := range item {
					if !o.Role.Writes() {
						continue
					}
					got := r.values(&o, args[i].Add(whole[i].Bytes()-o.Bytes()))
					if err := optest.Close(got, want[i], optest.Tolerance(o.Type), 0); err != nil {
						t.Errorf("%s, %s: %v", plan.Algorithm, o.Name, err)
					}
				}
			}
		})
	}
}

// values reads an operand in row-major order.
func (r rig) values(o *op.Operand, p backend.Ptr) (values []float64) {
	image := make([]byte, o.Bytes())
	r.must(r.Download(image, p))
	o.Offsets(func(at int) { values = append(values, o.Type.Load(unsafe.Pointer(&image[at*o.Type.Size()]))) })
	return values
}

func TestGatherRowPast31Bits(t *testing.T) {
	const row = 239674 // It straddles byte 2³¹.
	d := op.Gather{Type: op.Uint8, IndexType: op.Int32, Outer: 1, Length: 262144, Block: 8960, Count: 1}
	r, want, got := newRig(t), make([]byte, d.Block), make([]byte, d.Block)
	_, _ = rand.NewChaCha8([32]byte{}).Read(want)
	table, index, out := r.alloc(d.Length*d.Block), r.alloc(4), r.alloc(d.Block)
	r.must(r.Upload(table.Add(row*d.Block), want))
	r.must(r.Upload(index, backend.Bytes([]int32{row})))
	r.must(r.plans(d)[0].Run(r.stream, &backend.Call{Args: []backend.Ptr{table, index, out}}))
	if r.must(r.Download(got, out)); !bytes.Equal(got, want) {
		t.Error("the row differs")
	}
}

func TestReduceAxisPast31Bits(t *testing.T) {
	const length = 1<<31 + 77
	r := newRig(t)
	x, y := r.alloc(length), r.alloc(8)
	r.must(r.handle.Fill(address(x), 1, length))
	r.must(r.Upload(x.Add(length-2), []byte{9}))
	for kind, want := range map[op.Reduction]float64{op.Sum: length + 8, op.ArgMax: length - 2} {
		d := op.Reduce{Kind: kind, Type: op.Int8, Outer: 1, Length: length, Inner: 1}
		plan := r.plans(d)[0]
		r.must(plan.Run(r.stream, &backend.Call{Args: []backend.Ptr{x, y}, Workspace: r.alloc(plan.Workspace)}))
		if got := r.values(&d.Operands()[op.ReduceY], y)[0]; got != want {
			t.Errorf("the %v is %v, want %v", kind, got, want)
		}
	}
}
