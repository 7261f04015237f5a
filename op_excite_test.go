package tenon_test

import (
	"fmt"
	"testing"

	"github.com/tenon/tenon"
	dt "github.com/tenon/tenon/internal/devicetest"
)

// Hopper takes the first two shapes in one launch. It composes the others, which have ragged channels or too many hidden values.
func TestSqueezeExciteInHalfPrecision(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		for i, sizes := range [][2]int{{24, 6}, {136, 16}, {20, 8}, {8, 600}} {
			channels, hidden := sizes[0], sizes[1]
			excite := func(dtype tenon.DType) *tensor {
				random := func(seed uint64, shape ...int) *tensor {
					return s.Cast(s.Cast(dt.Random(s, seed, shape...), tenon.Float16), dtype)
				}
				return s.SqueezeExcite(s.Slice(random(1, 2, channels, 5, 4), 3, 1, 4), tenon.Excitation{
					Squeeze: s.Transpose(random(2, channels, hidden), 0, 1), SqueezeBias: random(3, hidden),
					Excite: random(4, channels, hidden), ExciteBias: random(5, channels),
					Activation: tenon.ReLU, HardSlope: 0.2 * float64(i%2), HardOffset: 0.5,
				})
			}
			dt.Near(t, s, fmt.Sprint(sizes), excite(tenon.Float16), dt.Values(s, excite(tenon.Float64)), 2e-3)
		}
	})
}

func TestSqueezeExciteChecksItsLayers(t *testing.T) {
	dev := dt.Open(t, "cpu")
	excite := func(side, inputs, hidden, biases int) func(*scope) {
		return func(s *scope) {
			zeros := func(shape ...int) *tensor { return s.Zeros(tenon.Float32, shape...) }
			s.SqueezeExcite(zeros(2, 4, side, 3), tenon.Excitation{Squeeze: zeros(hidden, inputs), Excite: zeros(4, hidden), ExciteBias: zeros(biases)})
		}
	}
	dt.Fails(t, dev, tenon.ErrShape, excite(3, 5, 2, 4), "Squeeze must be [Hidden, 4]")
	dt.Fails(t, dev, tenon.ErrShape, excite(3, 4, 2, 2), "ExciteBias")
	dt.Do(t, dev, excite(0, 4, 2, 4))
	dt.Do(t, dev, excite(3, 4, 0, 4))
}
