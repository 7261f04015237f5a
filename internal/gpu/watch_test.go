package gpu

import (
	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

// watchedMaps are compiled here. The tests of package onnx run such maps.
func watchedMaps() (maps []op.Map) {
	product := expr.Apply(expr.OpRoundedMul, expr.Input(0), expr.Input(1)).Then(expr.OpFloat64).Then(expr.OpFloat16)
	p, half := expr.Manner{FloatBits: 32, Watched: true}.Compile(2, product), op.Dense(op.Float16, 3, 80, 12, 12)
	for _, other := range []op.Layout{op.Dense(op.Float64, 3, 80, 12, 12), op.ChannelsLast(op.Float32, 3, 80, 12, 12), half} {
		maps = append(maps, op.NewMap(p, half, other, half))
	}
	return maps
}
