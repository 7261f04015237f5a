package nn

import (
	"math/rand/v2"

	"github.com/tenon/tenon"
)

// Dropout zeroes values at random during training.
type Dropout struct {
	P float64 // the probability that a value is zeroed
	// State comes from [tenon.Scope.RandomState]. It moves on in a replay too,
	// and a checkpoint holds it. Loading PyTorch's weights, which lack it, leaves it as it is.
	State *tenon.Tensor `nn:",optional"`
}

// NewDropout returns a layer whose generator is seeded from random.
func NewDropout(s *tenon.Scope, random *rand.Rand, p float64) *Dropout {
	if !(p >= 0 && p <= 1) {
		fail("NewDropout", tenon.ErrArgument, "the probability must be from 0 to 1, not %v", p)
	}
	return &Dropout{P: p, State: s.Keep(s.RandomState(random.Uint64()))}
}

// Forward applies [tenon.Scope.Dropout] in training, and otherwise returns x itself.
func (l *Dropout) Forward(s *tenon.Scope, x *tenon.Tensor, training bool) *tenon.Tensor {
	if !training || l.P == 0 {
		return x
	}
	return s.Dropout(x, l.P, l.State)
}
