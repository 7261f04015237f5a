package onnx_test

import (
	"errors"
	"reflect"
	"slices"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/internal/onnx/file"
	"github.com/tenon/tenon/internal/onnx/ir"
	"github.com/tenon/tenon/onnx"
)

// harmless has the attributes that may have no effect, each with the reason.
var harmless = map[string]string{
	"BatchNormalization spatial":    "the shapes of the statistics say the same",
	"Cast saturate":                 "it is for float8 only",
	"Cast round_mode":               "it is for float8 only",
	"CastLike saturate":             "it is for float8 only",
	"CastLike round_mode":           "it is for float8 only",
	"QuantizeLinear saturate":       "it is for float8 only",
	"Dropout ratio":                 "it is for training only",
	"LinearAttention chunk_size":    "it is a hint for speed",
	"GroupNormalization stash_type": "statistics always have float32 or more",
	"RMSNormalization stash_type":   "statistics always have float32 or more",
	"Range stash_type":              "floats are always counted in float64",
	"Relu consumed_inputs":          "it was a hint for reusing memory",
	"SequenceEmpty dtype":           "the load holds later tensors to it",
	"Split num_outputs":             "the load holds the number of outputs to it",
	"TopK sorted":                   "without it, any order is right",

	"SimplifiedLayerNormalization stash_type":               "statistics always have float32 or more",
	"com.microsoft.EmbedLayerNormalization mask_index_type": "it only says whether the second output is used",
	"com.microsoft.GroupQueryAttention qk_output":           "it is for the fourth output only",
	"com.microsoft.MatMulNBits accuracy_level":              "it only allows a product of constant weights to round its input",
	"com.microsoft.MatMulNBits block_size":                  "all values that this test tries are too small, and the cases from ONNX Runtime have each valid one",
}

// otherValues returns values to try for an attribute.
func otherValues(t *testing.T, kind file.AttributeType) (values []file.Attribute) {
	switch kind {
	case file.Int:
		for _, v := range []int{0, 1, 2, 3, -1, 10, 11} { // The last two are float16 and float64.
			values = append(values, file.Attribute{Ints: []int{v}})
		}
	case file.Ints:
		for count := 1; count <= 4; count++ {
			for v := range 3 {
				values = append(values, file.Attribute{Ints: slices.Repeat([]int{v}, count)})
			}
		}
	case file.Float:
		values = []file.Attribute{{Floats: []float64{0.05}}, {Floats: []float64{3}}}
	case file.Floats:
		values = []file.Attribute{{Floats: []float64{3, 3, 3, 3}}}
	case file.String, file.Strings:
		values = []file.Attribute{{Strings: []string{"nonsense"}}}
	case file.DenseTensor:
		values = []file.Attribute{{Tensor: storedTensor(t, "", filled(7, 1))}}
	}
	for i := range values {
		values[i].Type = kind
	}
	return values
}

// hasEffect reports whether another value of a node's attribute changes the outputs, or is refused by the operator.
func hasEffect(t *testing.T, dev *tenon.Device, s specimen, n *file.Node, name string) bool {
	before, err := s.run(dev)
	if err != nil {
		return false
	}
	return slices.ContainsFunc(otherValues(t, s.schema(n).Attributes[name].Type), func(a file.Attribute) bool {
		n.Attributes[name] = &a
		after, err := s.run(dev)
		return !errors.Is(err, onnx.ErrInvalid) && !reflect.DeepEqual(before, after)
	})
}

// An attribute that the table accepts and the lowering ignores would make a model wrong in silence.
func TestEveryAttributeHasAnEffect(t *testing.T) {
	type use struct {
		sample
		node int
	}
	dev, byOperator := devicetest.Open(t, "cpu", tenon.WithThreads(1)), map[string][]use{}
	for _, s := range slices.Concat(ownSamples(), nodeSamples(t)) {
		for i, n := range s.decode(t).Graph.Nodes {
			op := ir.Qualified(n.Domain, n.Op)
			byOperator[op] = append(byOperator[op], use{s, i})
		}
	}
	for _, op := range ir.Operators() {
		lastOpset := map[string]int{}
		for opset := 1; opset <= ir.NewestOpset; opset++ {
			for name, a := range ir.Lookup(op, opset).Attributes {
				if a.Type != file.Subgraph && op != "Constant" { // The load makes sure that these are used.
					lastOpset[name] = opset
				}
			}
		}
		for name, opset := range lastOpset {
			effective := slices.ContainsFunc(byOperator[op], func(from use) bool {
				s := from.decode(t)
				if _, has := s.schema(s.Graph.Nodes[from.node]).Attributes[name]; !has {
					s.Opsets[""] = opset
				}
				return hasEffect(t, dev, s, s.Graph.Nodes[from.node], name)
			})
			if !effective && harmless[op+" "+name] == "" {
				t.Errorf("no value of %s's %s changes anything", op, name)
			}
		}
	}
}
