package onnx

import (
	"context"
	"time"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/onnx/lower"
)

// A Step is the device's work for one node, or for several that were fused.
type Step struct {
	Node     string // the last of them
	Operator string // such as "Conv+Add+Relu"
	// Start counts the time of the steps before it.
	Start, Duration time.Duration
	Calls           []tenon.Call
	// Notes say why a fusion or an integer kernel was not used here. Their wording may change.
	Notes []string
}

// Profile is [Model.Run] with no replay, and with a wait after each step to time it.
// Run the model first, so that compiling and packing do not count.
func (m *Model) Profile(ctx context.Context, inputs map[string]tenon.Array) ([]Step, error) {
	var steps []Step
	err := m.use(func(p *lower.Program) error {
		timed, err := p.Profile(ctx, inputs)
		for _, step := range timed {
			steps = append(steps, Step(step))
		}
		return err
	})
	return steps, err
}
