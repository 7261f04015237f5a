package onnx_test

import (
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/internal/onnx/file"
	"github.com/tenon/tenon/internal/onnx/file/onnxbuild"
	"github.com/tenon/tenon/internal/onnx/ir"
	"github.com/tenon/tenon/internal/optest"
	"github.com/tenon/tenon/onnx"
)

// A vandal damages a specimen at random, and notes what it did.
type vandal struct {
	specimen
	t      testing.TB
	random *rand.Rand
	done   []string
	err    error // of the run
}

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func (v *vandal) note(format string, args ...any) {
	v.done = append(v.done, fmt.Sprintf(format, args...))
}

func (v *vandal) integer() int {
	return oneOf(v.random, 0, 0, 0, -1, -1, 1, 1, 2, 3, 4, 9, -2, -3, -9, math.MinInt64, math.MaxInt64, 1<<62, 1<<32)
}

func (v *vandal) float() float64 {
	return oneOf(v.random, 0, 0, -1, 0.3, 2, -2.5, 1e-30, 1e30, math.NaN(), math.Inf(1), math.Inf(-1))
}

// damagedList drops an element, adds one, changes one, or drops all.
func damagedList[T any](random *rand.Rand, list []T, fresh func() T) []T {
	list = slices.Clone(list)
	switch at, how := random.IntN(max(len(list), 1)), random.IntN(8); {
	case len(list) == 0 || how < 2:
		return slices.Insert(list, at, fresh())
	case how < 4:
		return slices.Delete(list, at, at+1)
	case how < 7:
		list[at] = fresh()
		return list
	}
	return nil
}

// array returns a with another shape, type or element.
func (v *vandal) array(a tenon.Array) tenon.Array {
	old := append(slices.Clone(a.Data), make([]byte, max(a.Type.Size()-len(a.Data), 0))...)
	switch how := v.random.IntN(8); {
	case how == 0:
		return retyped(a, v.elementType())
	case how < 4 && a.Len() > 0 && (a.Type == f32 || a.Type == tenon.Int64 || a.Type == tenon.Int32):
		element := map[tenon.DType]tenon.Array{
			f32: onnxbuild.Scalar(float32(v.float())), tenon.Int64: onnxbuild.Scalar(v.integer()), tenon.Int32: onnxbuild.Scalar(int32(v.integer())),
		}[a.Type]
		copy(old[v.random.IntN(a.Len())*a.Type.Size():], element.Data)
		v.note("an element is %v", tenon.Values[float64](element))
	default:
		a.Shape = damagedList(v.random, a.Shape, func() int { return oneOf(v.random, 0, 0, 1, 1, 2, 3) })
	}
	return refilled(a, old)
}

// refilled gives a as many bytes as its type and shape need, by repeating some.
func refilled(a tenon.Array, from []byte) tenon.Array {
	a.Data = make([]byte, a.Len()*a.Type.Size())
	for i := 0; i < len(a.Data) && len(from) > 0; i += len(from) {
		copy(a.Data[i:], from)
	}
	return a
}

// retyped gives each element its old value's low byte, so that sizes stay small.
func retyped(a tenon.Array, t tenon.DType) tenon.Array {
	data := make([]byte, a.Len()*t.Size())
	for i, value := range tenon.Values[int](a) {
		data[i*t.Size()] = byte(value)
	}
	return tenon.Array{Type: t, Shape: a.Shape, Data: data}
}

func (v *vandal) elementType() tenon.DType {
	return oneOf(v.random, f32, tenon.Float16, tenon.BFloat16, tenon.Float64, tenon.Int64, tenon.Int32, tenon.Int8, tenon.Uint8, tenon.Uint64, tenon.Bool)
}

func (v *vandal) setInput(p *file.Port, a tenon.Array) {
	v.inputs[p.Name], p.Type = a, file.ElementType(onnxbuild.Code(a.Type))
	v.note("%s is %v", p.Name, a)
}

// damageInputsAlike changes one type, one size or the first axis in all inputs, which gets past the checks that they agree.
func (v *vandal) damageInputsAlike() {
	like := v.inputs[oneOf(v.random, v.Graph.Inputs...).Name]
	how, oldSize, newSize, newType := v.random.IntN(6), oneOf(v.random, append([]int{1}, like.Shape...)...), v.random.IntN(3), v.elementType()
	for i, p := range v.Graph.Inputs {
		a := v.inputs[p.Name]
		switch a.Shape = slices.Clone(a.Shape); {
		case how == 0 && a.Type == like.Type:
			a = retyped(a, newType)
		case how == 1 && len(a.Shape) > 0:
			a.Shape = a.Shape[1:]
		case how == 2 && len(a.Shape) == len(like.Shape):
			a.Shape = append(a.Shape, newSize)
		case how > 2:
			for axis, size := range a.Shape {
				if size == oldSize {
					a.Shape[axis] = newSize
				}
			}
		}
		v.setInput(&v.Graph.Inputs[i], refilled(a, a.Data))
	}
}

func (v *vandal) damageTensor(g *file.Graph) {
	at := v.random.IntN(max(len(v.inputs)+len(g.Initializers), 1))
	if at < len(g.Initializers) {
		old := g.Initializers[at]
		a := v.array(must(old.Array(nil))(v.t))
		g.Initializers[at] = storedTensor(v.t, old.Name, a)
		v.note("%s is %v", old.Name, a)
	} else if len(v.inputs) > 0 {
		p := &v.Graph.Inputs[at-len(g.Initializers)]
		v.setInput(p, v.array(v.inputs[p.Name]))
	}
}

func (v *vandal) damageAttribute(n *file.Node) {
	known := v.schema(n).Attributes
	if len(known) == 0 {
		return
	}
	name := oneOf(v.random, slices.Sorted(maps.Keys(known))...)
	a := file.Attribute{Type: known[name].Type}
	if stated := n.Attributes[name]; stated != nil {
		a = *stated
	}
	switch a.Type {
	case file.Int:
		a.Ints = []int{v.integer()}
	case file.Float:
		a.Floats = []float64{v.float()}
	case file.String:
		a.Strings = []string{oneOf(v.random, "", "?", "SAME_LOWER", "bidirectional", "cubic", "reflect", "add", "max", "ii->i", "...i,i", "ij->ijj")}
	case file.Ints:
		a.Ints = damagedList(v.random, a.Ints, v.integer)
	case file.Floats:
		a.Floats = damagedList(v.random, a.Floats, v.float)
	case file.Strings:
		a.Strings = damagedList(v.random, a.Strings, func() string { return oneOf(v.random, "Relu", "Affine", "?") })
	case file.DenseTensor:
		a.Tensor = storedTensor(v.t, "", v.array(noise(1)))
	}
	if n.Attributes[name] = &a; v.random.IntN(8) == 0 {
		delete(n.Attributes, name)
	}
	v.note("%s of %s is %+v", name, n.Op, n.Attributes[name])
}

func (v *vandal) damageWiring(g *file.Graph, n *file.Node) {
	other := func() string { return oneOf(v.random, append(slices.Clone(oneOf(v.random, g.Nodes...).Inputs), "")...) }
	switch how := v.random.IntN(8); {
	case how == 0 && len(n.Inputs) > 0:
		at, name := v.random.IntN(len(n.Inputs)), fmt.Sprint("list", len(v.done))
		g.Nodes = append(g.Nodes, &file.Node{Op: "SequenceConstruct", Inputs: []string{n.Inputs[at]}, Outputs: []string{name}, Attributes: map[string]*file.Attribute{}})
		n.Inputs[at] = name
	case how == 1:
		n.Outputs = append(n.Outputs, fmt.Sprint("more", len(v.done)))
		g.Outputs = append(g.Outputs, file.Port{Name: n.Outputs[len(n.Outputs)-1]})
	case how == 2:
		g.Outputs = damagedList(v.random, g.Outputs, func() file.Port { return file.Port{Name: other()} })
	case how == 3:
		v.Opsets[""] = ir.OldestOpset + v.random.IntN(ir.NewestOpset-ir.OldestOpset+1)
	default:
		n.Inputs = damagedList(v.random, n.Inputs, other)
	}
	v.note("%s takes %q and gives %q, in a graph of %d outputs at opset %d", n.Op, n.Inputs, n.Outputs, len(g.Outputs), v.Opsets[""])
}

func (v *vandal) damage() {
	for range oneOf(v.random, 1, 1, 2, 3) {
		g := oneOf(v.random, v.graphs()...)
		switch n, how := oneOf(v.random, g.Nodes...), v.random.IntN(8); {
		case how == 0:
			v.damageWiring(g, n)
		case how < 4 && len(v.schema(n).Attributes) > 0:
			v.damageAttribute(n)
		case how < 6 && len(v.inputs) > 0:
			v.damageInputsAlike()
		default:
			v.damageTensor(g)
		}
	}
	if v.random.IntN(4) == 0 { // Constants take other paths: they are folded, and run on the host.
		for _, p := range v.Graph.Inputs {
			v.Graph.Initializers = append(v.Graph.Initializers, storedTensor(v.t, p.Name, v.inputs[p.Name]))
		}
		v.Graph.Inputs, v.inputs = nil, nil
		v.note("its inputs are constants")
	}
}

var tenonFrame = regexp.MustCompile(`tenon/\S+\.go:\d+`)

// outcome runs the specimen. It returns where that panicked and with what, or two empty strings.
func (v *vandal) outcome(dev *tenon.Device) (place, message string) {
	defer func() {
		if recovered := recover(); recovered != nil {
			stack := string(debug.Stack())
			frames := tenonFrame.FindAllString(stack[strings.LastIndex(stack, "\npanic("):], 2)
			place, message = strings.Join(frames, " from "), fmt.Sprint(recovered)
		}
	}()
	var options []onnx.Option
	if v.random.IntN(8) == 0 {
		options = append(options, onnx.WithHalf())
		v.note("it runs in half precision")
	}
	outputs, err := v.run(dev, options...)
	if v.err = err; err != nil && strings.Contains(err.Error(), "runtime error") {
		return "a recovered panic", err.Error()
	}
	for name, y := range outputs {
		if err := y.Check(); err != nil {
			return "the output " + name, err.Error()
		}
	}
	return "", ""
}

// damageAll spreads the trials evenly over the operators.
func damageAll(t *testing.T, samples []sample, trialsEach int) {
	dev, groups := devicetest.Open(t, "cpu", tenon.WithMemoryLimit(32<<20), tenon.WithThreads(1)), map[string][]sample{}
	for _, s := range samples {
		key := s.name
		if nodes := s.decode(t).Graph.Nodes; strings.HasPrefix(s.name, "test_") {
			key = nodes[len(nodes)-1].Op
		}
		groups[key] = append(groups[key], s)
	}
	reported, ran := map[string]bool{}, 0
	seed := optest.Seed()
	for i, key := range slices.Sorted(maps.Keys(groups)) {
		random := rand.New(rand.NewPCG(seed, uint64(i)))
		for range trialsEach {
			s := oneOf(random, groups[key]...)
			v := &vandal{specimen: s.decode(t), t: t, random: random}
			v.damage()
			if place, message := v.outcome(dev); place != "" && !reported[place] {
				reported[place] = true
				t.Errorf("%s: %s\n\tin %s, where %s", place, message, s.name, strings.Join(v.done, "; "))
			}
			if v.err == nil {
				ran++
			}
		}
	}
	if trials := trialsEach * len(groups); ran < trials/5 || ran > trials*4/5 {
		t.Errorf("%d of %d damaged models ran, so the damage is too heavy or too light to test much", ran, trials)
	}
	if used := dev.Memory().InUse; used != 0 && !t.Failed() {
		t.Errorf("%d bytes are still in use", used)
	}
}

func TestDamagedModelsNeverPanic(t *testing.T) {
	trials := 40
	if os.Getenv("TENON_LONG") != "" {
		trials = 600
	}
	t.Run("own", func(t *testing.T) { damageAll(t, ownSamples(), trials) })
	t.Run("nodes", func(t *testing.T) { damageAll(t, nodeSamples(t), trials) })
}
