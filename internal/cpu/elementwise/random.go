package elementwise

import (
	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

func planRandom(isa host.ISA, d op.Random) *backend.Plan {
	const tileLen = 8 << 10
	task := func(call *backend.Call, _, _, tile int) {
		state, first := backend.Slice[uint64](call.Args[op.RandomState], 2), tile*tileLen
		Uniform(isa, backend.Slice[float32](call.Args[op.RandomOut], d.Len)[first:min(first+tileLen, d.Len)], state[0], state[1]+uint64(first/4))
	}
	return &backend.Plan{Run: func(s backend.Stream, call *backend.Call) error {
		host.For(s, op.CeilDiv(d.Len, tileLen), task, call, 0)
		backend.Slice[uint64](call.Args[op.RandomState], 2)[1] += uint64(op.CeilDiv(d.Len, 4))
		return nil
	}}
}

// Uniform fills out as an op.Random with that state would.
func Uniform(isa host.ISA, out []float32, seed, counter uint64) {
	for first := uniformFast(isa, out, seed, counter); first < len(out); first += 4 {
		words := op.Philox(seed, counter+uint64(first/4))
		for i, word := range words[:min(4, len(out)-first)] {
			out[first+i] = float32(word>>8) / (1 << 24)
		}
	}
}
