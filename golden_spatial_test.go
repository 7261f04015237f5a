package tenon_test

import (
	"maps"
	"slices"

	"github.com/tenon/tenon"
)

func scatterPlaces(s *scope) *tensor {
	return ints(s, []int{3, 0, 1, 1, 2, 0, 3, 2, 1, 0, 0, 0}, 2, 3, 2)
}

// These are the twins of the cases in testdata/golden_spatial.py.
func init() {
	maps.Copy(operators, map[string]func(s *scope, x ...*tensor) *tensor{
		"split": func(s *scope, x ...*tensor) *tensor {
			parts := s.Split(x[0], 1, 2, 1, 2)
			return s.Mul(parts[0], parts[2])
		},
		"split evenly": func(s *scope, x ...*tensor) *tensor {
			parts := s.Split(x[0], -1, 2)
			slices.Reverse(parts)
			return s.Concat(parts, 1)
		},
		"stack":         func(s *scope, x ...*tensor) *tensor { return s.Stack([]*tensor{x[0], x[1], x[0]}, -2) },
		"squeeze clone": func(s *scope, x ...*tensor) *tensor { return s.Clone(s.Squeeze(x[0], 0, 1, -1)) },
		"flip":          func(s *scope, x ...*tensor) *tensor { return s.Mul(s.Flip(x[0], 0, -1), s.Flip(x[0], 1)) },
		"pad constant":  func(s *scope, x ...*tensor) *tensor { return s.Pad(x[0], []int{2, -1, 0, 1}, tenon.PadValue(0.5)) },
		"pad with":      func(s *scope, x ...*tensor) *tensor { return s.Pad(x[0], []int{1, 2, -1, 1}, tenon.PadWith(x[1])) },
		"pad reflect":   func(s *scope, x ...*tensor) *tensor { return s.Pad(x[0], []int{3, -1, 1, 2}, tenon.PadReflect) },
		"pad replicate": func(s *scope, x ...*tensor) *tensor { return s.Pad(x[0], []int{0, 3, -1, 1, 1, 0}, tenon.PadReplicate) },
		"pad circular": func(s *scope, x ...*tensor) *tensor {
			return s.Pad(s.ChannelsLast(x[0]), []int{2, -1, 1, 2}, tenon.PadCircular)
		},
		"resize nearest":  func(s *scope, x ...*tensor) *tensor { return s.Resize(x[0], []int{7, 3}) },
		"resize exact":    func(s *scope, x ...*tensor) *tensor { return s.ResizeBy(x[0], []float64{1.7}, tenon.NearestExact) },
		"resize bilinear": func(s *scope, x ...*tensor) *tensor { return s.ResizeBy(x[0], []float64{2, 1.3}, tenon.Bilinear) },
		"resize trilinear": func(s *scope, x ...*tensor) *tensor {
			return s.Resize(x[0], []int{4, 2, 5}, tenon.Bilinear, tenon.AlignCorners())
		},
		"resize bicubic": func(s *scope, x ...*tensor) *tensor { return s.Resize(s.ChannelsLast(x[0]), []int{5}, tenon.Bicubic) },
		"resize antialias": func(s *scope, x ...*tensor) *tensor {
			return s.Resize(x[0], []int{3, 4}, tenon.Bicubic, tenon.Antialias())
		},
		"resize area":   func(s *scope, x ...*tensor) *tensor { return s.Resize(x[0], []int{4, 3}, tenon.Area) },
		"grid bilinear": func(s *scope, x ...*tensor) *tensor { return s.GridSample(x[0], s.Scale(x[1], 2)) },
		"grid border": func(s *scope, x ...*tensor) *tensor {
			return s.GridSample(x[0], s.Scale(x[1], 2), tenon.PadReplicate, tenon.AlignCorners())
		},
		"grid bicubic": func(s *scope, x ...*tensor) *tensor {
			return s.GridSample(x[0], s.Scale(x[1], 2), tenon.Bicubic, tenon.PadReflect)
		},
		"grid nearest": func(s *scope, x ...*tensor) *tensor {
			return s.GridSample(x[0], s.Scale(x[1], 2), tenon.Nearest, tenon.PadReflect, tenon.AlignCorners())
		},
		"gather elements": func(s *scope, x ...*tensor) *tensor { return s.GatherElements(x[0], scatterPlaces(s), 0) },
		"scatter": func(s *scope, x ...*tensor) *tensor {
			return s.Scatter(x[0], ints(s, []int{3, 0, 1, 2}, 2, 2), x[1], 1)
		},
		"scatter rows": func(s *scope, x ...*tensor) *tensor {
			return s.Scatter(x[0], s.Broadcast(ints(s, []int{3, 0, 3}, 3, 1), 3, 3), x[1], 0, tenon.CombineSum)
		},
		"scatter sum": func(s *scope, x ...*tensor) *tensor {
			return s.Scatter(x[0], scatterPlaces(s), x[1], 0, tenon.CombineSum, tenon.ExcludeSelf())
		},
		"scatter prod": func(s *scope, x ...*tensor) *tensor {
			return s.Scatter(x[0], scatterPlaces(s), x[1], 0, tenon.CombineProduct)
		},
		"scatter amax": func(s *scope, x ...*tensor) *tensor {
			return s.Scatter(x[0], scatterPlaces(s), x[1], 0, tenon.CombineMax)
		},
		"scatter amin": func(s *scope, x ...*tensor) *tensor {
			return s.Scatter(x[0], scatterPlaces(s), x[1], 0, tenon.CombineMin, tenon.ExcludeSelf())
		},
		"scatter mean": func(s *scope, x ...*tensor) *tensor {
			return s.Scatter(x[0], scatterPlaces(s), x[1], 0, tenon.CombineMean)
		},
		"conv3d": func(s *scope, x ...*tensor) *tensor {
			return s.Conv3D(x[0], x[1], x[2], tenon.Stride(2, 1, 1), tenon.Padding(1), tenon.Dilation(2, 1, 1), tenon.Groups(2))
		},
		"conv3d residual": func(s *scope, x ...*tensor) *tensor {
			return s.Conv3D(x[0], x[1], nil, tenon.Residual(x[2]), tenon.SiLU)
		},
		"conv transpose3d": func(s *scope, x ...*tensor) *tensor {
			return s.ConvTranspose3D(x[0], x[1], x[2], tenon.Stride(2, 1, 2), tenon.Padding(1, 0, 0), tenon.OutputPadding(1, 0, 1), tenon.Groups(2))
		},
		"max pool3d": func(s *scope, x ...*tensor) *tensor { return s.MaxPool3D(x[0], 2, 2, 2, tenon.CeilMode()) },
		"avg pool3d": func(s *scope, x ...*tensor) *tensor {
			return s.AvgPool3D(x[0], 3, 2, 2, tenon.Stride(1, 1, 2), tenon.Padding(1), tenon.ExcludePadding())
		},
		"group norm":    func(s *scope, x ...*tensor) *tensor { return s.GroupNorm(s.ChannelsLast(x[0]), 2, x[1], x[2], 1e-5) },
		"instance norm": func(s *scope, x ...*tensor) *tensor { return s.GroupNorm(x[0], 3, nil, nil, 1e-5) },
		"squeeze excite": func(s *scope, x ...*tensor) *tensor {
			return s.SqueezeExcite(x[0], tenon.Excitation{Squeeze: x[1], SqueezeBias: x[2], Excite: x[3], ExciteBias: x[4], Activation: tenon.SiLU})
		},
		"squeeze excite hard": func(s *scope, x ...*tensor) *tensor {
			return s.SqueezeExcite(x[0], tenon.Excitation{Squeeze: x[1], Excite: x[2], Activation: tenon.ReLU, HardSlope: 2, HardOffset: 0.5})
		},
	})
}
