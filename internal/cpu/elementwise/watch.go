package elementwise

import (
	"bytes"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

// watchIfAsked returns the plan of a map, after a pass that looks for alarms if the map is watched.
// That pass writes a byte for each element to the workspace, which is then searched.
func watchIfAsked(m *host.Machine, isa host.ISA, d *op.Map, plan *backend.Plan) *backend.Plan {
	if !d.Program.Watched {
		return plan
	}
	alarms, output := *d, d.Program.Inputs
	alarms.Program, alarms.Types[output], alarms.Strides[output] = d.Alarm(), op.Uint8, op.Dense(op.Uint8, d.Shape[:d.Rank]...).Strides
	look, length := newMapPlan(m, isa, &alarms).plan(), d.Len()
	return &backend.Plan{Workspace: length, Run: func(s backend.Stream, call *backend.Call) error {
		result := call.Args[output]
		call.Args[output] = call.Workspace
		err := look.Run(s, call)
		if call.Args[output] = result; err != nil {
			return err
		}
		found := func(a op.Alarm) bool {
			return bytes.IndexByte(backend.Slice[byte](call.Workspace, length), byte(a)) >= 0
		}
		entered := host.NonFiniteEntered(s)
		if found(op.AlarmOverflow) || !*entered && found(op.AlarmMet) {
			return op.ErrOverflow
		}
		*entered = *entered || found(op.AlarmEntered)
		return plan.Run(s, call)
	}}
}
