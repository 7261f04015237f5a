package ir

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/tenon/tenon"
)

// rules has the checks that the table cannot state. Each gets a node that fits its schema, and may set the types of its outputs.
var rules = map[string]func(n *Node) error{
	"If": checkIf, "Loop": checkLoop, "Scan": checkScan, "ai.onnx.preview.FlexAttention": checkModifiers,
	"Identity": func(n *Node) error {
		n.setOutput(0, n.Inputs[0].Type)
		return nil
	},
	"Constant": func(n *Node) error {
		if len(n.Attributes) != 1 {
			return fmt.Errorf("it has %s, but needs exactly one value", counted(len(n.Attributes), "attribute"))
		}
		return nil
	},
	"Split": func(n *Node) error {
		if a := n.Attributes["num_outputs"]; a != nil && n.Schema.Attributes["num_outputs"].Type != 0 && a.Ints[0] != len(n.Outputs) {
			return fmt.Errorf("it has %s, but num_outputs is %d", counted(len(n.Outputs), "output"), a.Ints[0])
		}
		return nil
	},
	"com.microsoft.QLinearConcat": func(n *Node) error {
		if len(n.Inputs)%3 != 2 {
			return errors.New("each of its tensors needs a scale and a zero point")
		}
		return nil
	},
}

func (n *Node) setOutput(i int, t Type) {
	if i < len(n.Outputs) && n.Outputs[i] != nil {
		n.Outputs[i].Type = t
	}
}

// bodyInputs returns the types that a node hands to its subgraph, or nil.
func bodyInputs(n *Node) (types []Type) {
	if n.Op != "Loop" && n.Op != "Scan" {
		return nil
	}
	for _, v := range n.Inputs {
		types = append(types, cmp.Or(v, &Value{}).Type)
	}
	if n.Op == "Loop" && len(types) >= 2 {
		types[0], types[1] = Type{Tensor, tenon.Int64}, Type{Tensor, tenon.Bool}
	}
	return types
}

// common returns the type of a value that is either a or b. It reports false if they are known to differ.
func common(a, b Type) (Type, bool) {
	t := Type{cmp.Or(a.Kind, b.Kind), cmp.Or(a.Element, b.Element)}
	return t, cmp.Or(b.Kind, t.Kind) == t.Kind && cmp.Or(b.Element, t.Element) == t.Element
}

func checkIf(n *Node) error {
	yes, no := n.Bodies["then_branch"], n.Bodies["else_branch"]
	if len(yes.Inputs)+len(no.Inputs) > 0 {
		return errors.New("a branch may not declare inputs")
	} else if len(yes.Outputs) != len(n.Outputs) || len(no.Outputs) != len(n.Outputs) {
		return fmt.Errorf("it has %s, but its branches give %d and %d", counted(len(n.Outputs), "output"), len(yes.Outputs), len(no.Outputs))
	}
	for i := range n.Outputs {
		a, b := yes.Outputs[i].Value.Type, no.Outputs[i].Value.Type
		t, ok := common(a, b)
		if !ok {
			return fmt.Errorf("its branches give %v and %v for output %d", a, b, i+1)
		}
		n.setOutput(i, t)
	}
	return nil
}

// checkModifiers checks the subgraphs of FlexAttention, each of which turns one tensor into another.
func checkModifiers(n *Node) error {
	for _, name := range []string{"score_mod", "prob_mod"} {
		if body := n.Bodies[name]; body != nil && (len(body.Inputs) != 1 || len(body.Outputs) != 1 || body.Outputs[0].Value.Kind == Sequence) {
			return fmt.Errorf("its %s must take one tensor and give one", name)
		}
	}
	return nil
}

func checkLoop(n *Node) error {
	body, carried := n.Bodies["body"], n.Inputs[2:]
	if len(body.Inputs) != len(n.Inputs) || len(body.Outputs) < 1+len(carried) {
		return fmt.Errorf("it carries %s, so its body must take %d and give %d or more, not %d and %d",
			counted(len(carried), "value"), len(n.Inputs), 1+len(carried), len(body.Inputs), len(body.Outputs))
	}
	if _, ok := common(body.Outputs[0].Value.Type, Type{Tensor, tenon.Bool}); !ok {
		return fmt.Errorf("its body gives %v for the condition", body.Outputs[0].Value.Type)
	}
	return checkTrips(n, carried, body.Outputs[1:])
}

func checkScan(n *Node) error {
	body, states := n.Bodies["body"], len(n.Inputs)-n.Attributes["num_scan_inputs"].Ints[0]
	if states < 0 {
		return fmt.Errorf("num_scan_inputs is more than its %s", counted(len(n.Inputs), "input"))
	} else if len(body.Inputs) != len(n.Inputs) || len(body.Outputs) < states {
		return fmt.Errorf("its body must take %d values and give %d or more, not %d and %d", len(n.Inputs), states, len(body.Inputs), len(body.Outputs))
	}
	return checkTrips(n, n.Inputs[:states], body.Outputs)
}

// checkTrips checks what the body of a Loop or a Scan gives: first the carried values, and then tensors to stack.
func checkTrips(n *Node, carried []*Value, results []Port) error {
	if len(n.Outputs) > len(results) {
		return fmt.Errorf("it has %s, but its body gives values for %d", counted(len(n.Outputs), "output"), len(results))
	}
	for i, p := range results {
		want := Type{Kind: Tensor}
		if i < len(carried) {
			want = carried[i].Type
		}
		t, ok := common(want, p.Value.Type)
		if !ok {
			return fmt.Errorf("its body gives %v as %q, where it must give %v", p.Value.Type, p.Name, want)
		}
		n.setOutput(i, t)
	}
	return nil
}
