// Package pass rewrites a checked ONNX graph into one that runs faster and computes the same.
//
// Each pass has a name and a file. Where it finds its pattern but leaves the nodes alone, it records why.
// A pass leaves the nodes that it has made needless in the graph, for package lower to drop.
package pass

import (
	"slices"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/onnx/file"
	"github.com/tenon/tenon/internal/onnx/ir"
)

// passes run in this order, after the constants are folded.
var passes = []struct {
	name string
	run  func(*editor)
}{
	{"keep rounding", keepRounding},
	{"fuse GELU", fuseGelu},
	{"fuse gated activation", fuseGates},
	{"fuse softmax guard", fuseSoftmaxGuard},
	{"fuse layer norm", fuseLayerNorm},
	{"fuse RMS norm", fuseRMSNorm},
	{"fuse rotary embedding", fuseRotations},
	{"fuse log-softmax", fuseLogSoftmax},
	{"fold batch norm", foldBatchNorm},
	{"fold channel scale", foldChannelScales},
	{"fuse squeeze-and-excitation", fuseExcitations},
	{"mark attention scores", markScores},
	{"delay query scale", delayQueryScales},
	{"merge projections", mergeProjections},
	{"merge integer projections", mergeIntegerProjections},
	{"merge block products", mergeBlockProducts},
	{"pair rotary embeddings", pairRotations},
	{"merge gated products", mergeGatedProducts},
	{"fold norm scale", foldNormScales},
	{"use half precision", useHalf},
}

// A Config has what the passes need from their caller.
type Config struct {
	Half tenon.DType   // the half type to run float32 products in, or 0
	Host *tenon.Device // a CPU, for converting weights
	// Parameters has the stored tensors that training changes; see [ChooseParameters]. No pass uses their values.
	Parameters map[*file.Tensor]bool
	// Read returns a stored tensor. It must return the same constant each time that it is asked for one.
	Read func(*file.Tensor) (*ir.Constant, error)
	// ReadPacked is [file.Tensor.Packed].
	ReadPacked func(*file.Tensor) ([]byte, error)
	// Evaluate returns an array for each output of a node whose inputs are all constants. It reports false if the node must wait for a run.
	Evaluate func(*ir.Node) ([]tenon.Array, bool)
}

// A Result is a rewritten graph.
type Result struct {
	Graph    *ir.Graph
	Half     tenon.DType // the type whose values stand for float32 in it, or 0
	Outcomes []Outcome   // of the passes that found anything
}

// An Outcome says what one pass did.
type Outcome struct {
	Name     string
	Applied  int
	Declined []Refusal
}

// A Refusal counts the places that a pass left alone for one reason.
type Refusal struct {
	Reason string
	Count  int
	First  string // the name of the first such node, or "" if the reason concerns the whole model
}

func (o *Outcome) decline(node, reason string) {
	if i := slices.IndexFunc(o.Declined, func(r Refusal) bool { return r.Reason == reason }); i >= 0 {
		o.Declined[i].Count++
	} else {
		o.Declined = append(o.Declined, Refusal{reason, 1, node})
	}
}

// An editor holds the graph that is being rewritten, and what the passes know of it.
type editor struct {
	Config
	graph   *ir.Graph
	outcome *Outcome // of the pass that is running

	readers map[*ir.Value]int // how many inputs of nodes each value was, at the last countReaders
	// elementReaders is the same without the nodes that are needless or read only a shape, and with the graphs' outputs.
	elementReaders map[*ir.Value]int
	sensitive      valueSet // see findSensitive
	maskedScores   valueSet // see markScores
	hasHalf        bool
}

func (e *editor) countReaders() {
	e.readers, e.elementReaders = map[*ir.Value]int{}, map[*ir.Value]int{}
	read, needed := outputsOf(e.graph), neededNodes(e.graph)
	e.graph.Walk(func(_ *ir.Graph, n *ir.Node) {
		for _, v := range n.Inputs {
			e.readers[v]++
		}
		if needed[n] && !n.ReadsOnlyShape() {
			read = append(read, n.Inputs...)
		}
		for _, body := range n.Bodies {
			read = append(read, outputsOf(body)...)
		}
	})
	for _, v := range read {
		e.elementReaders[v]++
	}
}

// Run returns a rewritten copy of a checked graph, which takes the given inputs. Any other input keeps its stored value.
func Run(checked *ir.Graph, inputs []ir.Port, config Config) (_ Result, err error) {
	e := &editor{Config: config, outcome: &Outcome{Name: "fold constants"}, maskedScores: valueSet{}}
	if e.graph, err = (&folder{e, map[*ir.Value]*ir.Value{}, map[*ir.Value]*deferredNode{}}).copyGraph(checked, inputs); err != nil {
		return Result{}, err
	}
	outcomes := []Outcome{*e.outcome}
	e.sensitive = findSensitive(e.graph)
	e.countReaders()
	for _, p := range passes {
		e.outcome = &Outcome{Name: p.name}
		p.run(e)
		outcomes = append(outcomes, *e.outcome)
	}
	return Result{e.graph, e.Half, slices.DeleteFunc(outcomes, func(o Outcome) bool { return o.Applied == 0 && len(o.Declined) == 0 })}, nil
}
