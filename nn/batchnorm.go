package nn

import "github.com/tenon/tenon"

// BatchNorm normalises each channel. Its tensors have the names of PyTorch's,
// and a checkpoint holds them all.
type BatchNorm struct {
	Weight, Bias            *tenon.Tensor // [Channels], or nil
	RunningMean, RunningVar *tenon.Tensor // [Channels]; kept, and not parameters
	NumBatchesTracked       *tenon.Tensor `nn:",optional"` // an Int64 scalar, or nil; older weights lack it
	// These start at 0.1 and 1e-5. A graph keeps the values that it was captured
	// with, and a checkpoint does not hold them.
	Momentum, Epsilon float64
}

// NewBatchNorm returns a float32 layer, which also takes inputs of the half types.
func NewBatchNorm(s *tenon.Scope, channels int) *BatchNorm {
	return &BatchNorm{
		Weight:      initialise(s, "NewBatchNorm", func() float64 { return 1 }, channels),
		Bias:        initialise(s, "NewBatchNorm", func() float64 { return 0 }, channels),
		RunningMean: s.Keep(s.Zeros(tenon.Float32, channels)), RunningVar: s.Keep(s.Full(tenon.Float32, 1, channels)),
		NumBatchesTracked: s.Keep(s.Zeros(tenon.Int64)), Momentum: 0.1, Epsilon: 1e-5,
	}
}

// Forward applies the layer to x of [N, Channels, ...]. In training it uses the
// batch's statistics and updates the running ones; otherwise it uses those.
func (l *BatchNorm) Forward(s *tenon.Scope, x *tenon.Tensor, training bool) *tenon.Tensor {
	if !training {
		return s.BatchNorm(x, l.Weight, l.Bias, l.RunningMean, l.RunningVar, l.Epsilon)
	}
	y := s.BatchNormTraining(x, l.Weight, l.Bias, l.RunningMean, l.RunningVar, l.Momentum, l.Epsilon)
	if count := l.NumBatchesTracked; count != nil {
		s.Infer(func(s *tenon.Scope) { s.Copy(count, s.AddScalar(count, 1)) })
	}
	return y
}
