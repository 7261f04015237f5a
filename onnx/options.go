package onnx

import (
	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/onnx/lower"
)

type settings struct{ program lower.Settings }

// An Option changes how a model is loaded.
type Option func(*settings)

// WithHalf runs a float32 model's products and convolutions in float16, with the cheap operators
// between them. What float16 would spoil stays in float32, and so do the inputs and outputs.
// A run in which a value overflows float16 all the same fails with [tenon.ErrOverflow].
func WithHalf() Option { return func(s *settings) { s.program.Half = tenon.Float16 } }

// WithBFloat16 is [WithHalf] in bfloat16, which is less precise but has the range of float32, so that
// training needs no loss scaling. Parameters and their gradients stay in float32. The later of the two options counts.
func WithBFloat16() Option { return func(s *settings) { s.program.Half = tenon.BFloat16 } }

// WithTraining makes the model's weights parameters, which [Model.Parameters] returns. The weights are the float
// initializers of the main graph, but for scalars, masks, running statistics, quantisation scales and fixed
// position encodings. Name any of those that should be trained too; to leave a weight alone, freeze it.
//
// The graph stays as it was exported: dropout is off, and batch norms use their stored statistics.
func WithTraining(also ...string) Option {
	return func(s *settings) {
		s.program.Training, s.program.AlsoTrained = true, append(s.program.AlsoTrained, also...)
	}
}

// WithReplayLimit bounds the memory that is kept for shapes that repeat. The
// default is 1 GiB, and 0 turns replay off.
func WithReplayLimit(bytes int) Option { return func(s *settings) { s.program.ReplayBytes = bytes } }

// WithTripLimit bounds the trips of one Loop or Scan, so that a model that would never end fails instead. The default is 1,048,576.
func WithTripLimit(trips int) Option { return func(s *settings) { s.program.TripLimit = trips } }

func readOptions(options []Option) settings {
	s := settings{lower.Settings{ReplayBytes: 1 << 30, TripLimit: 1 << 20, Custom: map[string]lower.Operator{}}}
	for _, option := range options {
		option(&s)
	}
	return s
}
