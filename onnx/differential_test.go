package onnx_test

import (
	"errors"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/internal/onnx/file/onnxbuild"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/optest"
	"github.com/tenon/tenon/onnx"
)

var graphCount = flag.Int("graphs", 0, "how many random graphs to compare with their nodes, in place of a quick number")

// A known value belongs to a trial's graph, and has the elements that its nodes give when they run one at a time.
type known struct {
	tenon.Array
	name     string
	constant bool
}

// A trial builds a graph, and runs each node as a model of its own, which leaves nothing to fuse.
type trial struct {
	*rand.Rand
	t      *testing.T
	dev    *tenon.Device
	graph  graph
	inputs arrays
	log    strings.Builder
	// tolerance is 0 unless a fusion rounds differently, and is then a share of the largest output, or of 1.
	tolerance float64
}

const trialOpset = 24

func newTrial(t *testing.T, dev *tenon.Device, seed uint64) *trial {
	return &trial{Rand: rand.New(rand.NewPCG(seed, 12)), t: t, dev: dev, inputs: arrays{}}
}

// arrayOf rounds values to a type, and repeats them to fill the shape.
func arrayOf(t tenon.DType, shape []int, values ...float64) tenon.Array {
	a := tenon.Array{Type: t, Shape: shape}
	a.Data = make([]byte, a.Len()*t.Size())
	for i := range a.Len() {
		op.DType(t).Store(unsafe.Pointer(&a.Data[i*t.Size()]), values[i%len(values)])
	}
	return a
}

func (r *trial) note(k known, origin string) known {
	fmt.Fprintf(&r.log, "\n%s = %s: %v %v", k.name, origin, k.Array, tenon.Values[float64](k.Array))
	return k
}

func (r *trial) input(a tenon.Array) known {
	name := r.graph.Input(fmt.Sprint("x", len(r.inputs)), a.Type, a.Shape...)
	r.inputs[name] = a
	return r.note(known{a, name, false}, "input")
}

func (r *trial) constant(a tenon.Array) known {
	return r.note(known{a, r.graph.Constant(a), true}, "constant")
}

func (r *trial) op(name string, attributes attributes, inputs ...known) known {
	r.t.Helper()
	var alone graph
	var names, own []string
	fed := arrays{}
	for i, k := range inputs {
		if names = append(names, k.name); k.constant {
			own = append(own, alone.Constant(k.Array))
		} else {
			own = append(own, alone.Input(fmt.Sprint("x", i), k.Type, k.Shape...))
			fed[own[i]] = k.Array
		}
	}
	alone.Node(name, attributes, own, "y")
	y, err := r.run(&alone, "y", fed, 1)
	if err != nil {
		r.t.Fatalf("%s%v alone: %v%s", name, names, err, &r.log)
	}
	return r.note(known{y[0], r.graph.Op(name, attributes, names...), false}, fmt.Sprint(name, names, attributes))
}

// run returns one output, of a type that it leaves open, from each of some runs.
func (r *trial) run(g *graph, output string, inputs arrays, runs int, options ...onnx.Option) (results []tenon.Array, err error) {
	whole := graph{Message: slices.Clone(g.Message).Bytes(12, message{}.Texts(1, output))}
	model, err := onnx.Parse(r.dev, whole.Model(trialOpset), options...)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, model.Close()) }()
	for range runs {
		outputs, err := model.Run(r.t.Context(), inputs)
		if err != nil {
			return nil, err
		}
		results = append(results, outputs[output])
	}
	return results, nil
}

func largestFinite(a tenon.Array) (most float64) {
	for _, v := range tenon.Values[float64](a) {
		if math.Abs(v) <= math.MaxFloat64 {
			most = max(most, math.Abs(v))
		}
	}
	return most
}

// check compares a direct run of the whole graph, and its replays, with what its nodes gave.
func (r *trial) check(y known) error {
	results, err := r.run(&r.graph, y.name, r.inputs, 3)
	for i := 0; i < len(results) && err == nil; i++ {
		err = difference(results[i], y.Array, 0, r.tolerance*max(largestFinite(y.Array), 1))
	}
	if err != nil {
		return fmt.Errorf("%w%s", err, &r.log)
	}
	return nil
}

// checkHalf asks of WithHalf an overflow, or a result of the right type and shape.
func (r *trial) checkHalf(y known) error {
	results, err := r.run(&r.graph, y.name, r.inputs, 1, onnx.WithHalf())
	if err == nil && results[0].String() != y.String() {
		err = fmt.Errorf("got %v, want %v", results[0], y.Array)
	}
	if err == nil || errors.Is(err, tenon.ErrOverflow) {
		return nil
	}
	return fmt.Errorf("WithHalf: %w%s", err, &r.log)
}

func TestFusedGraphsMatchTheirNodes(t *testing.T) {
	seed := optest.Seed()
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		count, failures := 600, 0
		if *graphCount > 0 {
			count = *graphCount
		} else if dev.Name() != "cpu" || testing.Short() {
			count = 40 // A GPU compiles a kernel for nearly every node.
		}
		for i := range uint64(count) {
			r := newTrial(t, dev, seed<<32+i)
			y := r.draw()
			err := r.check(y)
			if err == nil {
				err = r.checkHalf(y)
			}
			if err != nil {
				if t.Errorf("graph %d: %v", i, err); failures >= 4 {
					return
				}
				failures++
			}
		}
	})
}

func castTo(t tenon.DType) attributes { return attributes{"to": onnxbuild.Code(t)} }
