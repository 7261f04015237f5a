package nn

import (
	"math"

	"github.com/tenon/tenon"
)

// A Group is some of an optimiser's parameters, with their own learning rate and weight decay.
type Group struct {
	// WeightDecay takes the place of the optimiser's. A graph keeps the value
	// that it was captured with, and a checkpoint does not hold it.
	WeightDecay float64

	rate *tenon.Tensor
}

func newGroup(s *tenon.Scope, name string, rate float64) *Group {
	needRange(name, "the learning rate", rate, math.Inf(1))
	return &Group{rate: s.Keep(s.Full(tenon.Float64, rate))}
}

// Group gives some parameters their own learning rate and weight decay. The part is anything that [Parameters] takes,
// such as a layer or a slice of tensors. Its parameters must be the optimiser's, and in no other group. A schedule
// applies to every group's rate. Make the groups before capturing a step, and in the same order before loading a checkpoint.
func (t *trainer) Group(s *tenon.Scope, part any, rate, weightDecay float64) *Group {
	needWeightDecay("Group", weightDecay)
	names, parameters := namedParameters(part)
	if len(parameters) == 0 {
		fail("Group", tenon.ErrArgument, "the part has no parameters")
	}
	positions := map[*tenon.Tensor]int{}
	for i, p := range t.parameters {
		positions[p] = i
	}
	for i, p := range parameters {
		if position, known := positions[p]; !known {
			fail("Group", tenon.ErrArgument, "the part's %q is not among the optimiser's parameters", names[i])
		} else if t.groupOf[position] != 0 {
			fail("Group", tenon.ErrArgument, "%q is in another group already", t.names[position])
		}
	}
	g := newGroup(s, "Group", rate)
	for _, p := range parameters {
		t.groupOf[positions[p]] = len(t.groups)
	}
	g.WeightDecay, t.groups = weightDecay, append(t.groups, g)
	return g
}

// Rate returns the group's learning rate, a float64 scalar on the device.
func (g *Group) Rate() *tenon.Tensor { return g.rate }

// SetRate changes the group's learning rate, also for graphs that were captured before.
// Inside a capture it is an error, as every replay would set that rate again.
func (g *Group) SetRate(s *tenon.Scope, rate float64) {
	needRange("SetRate", "the learning rate", rate, math.Inf(1))
	if s.Capturing() {
		fail("SetRate", tenon.ErrCapture, "every replay would set this rate again; call SetRate between replays, or Copy an input of the graph into Rate()")
	}
	s.Infer(func(s *tenon.Scope) { s.Copy(g.rate, s.Full(tenon.Float64, rate)) })
}

// weightDecays returns the decay of each group, given the optimiser's own.
func (t *trainer) weightDecays(name string, own float64) []float64 {
	decays := make([]float64, len(t.groups))
	t.groups[0].WeightDecay = own
	for i, g := range t.groups {
		needWeightDecay(name, g.WeightDecay)
		decays[i] = g.WeightDecay
	}
	return decays
}

// rates returns a float64 vector with each group's rate for this step.
func (st *step) rates() *tenon.Tensor {
	rates := make([]*tenon.Tensor, len(st.groups))
	for i, g := range st.groups {
		rates[i] = st.s.Reshape(g.rate, 1)
	}
	if len(rates) > 1 {
		rates[0] = st.s.Concat(rates, 0)
	}
	return st.schedule.apply(st.s, rates[0])
}
