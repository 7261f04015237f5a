package dist

import (
	"fmt"
	"slices"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/dist/collective"
	"github.com/tenon/tenon/nn"
)

// These are PyTorch's. The first bucket is small, so that the transfer starts early.
const defaultBucketBytes, firstBucketBytes = 25 << 20, 1 << 20

// An averager is the part of a DataParallel that averages gradients, in place. That suits accumulation,
// as the part of a gradient that an earlier Backward has averaged is its own mean.
type averager struct {
	bucketBytes int
	order       []int // of the parameters' positions, from the last that the model declares to the first
	local       bool  // under NoSync

	// used has, for each parameter with a gradient, 0 if that is only zeros in place of none, and 1 otherwise.
	// It is on the device, as the Backward and the Step may be in different graphs.
	used *tenon.Tensor
	// averaged has the version that each gradient had after the last averaging.
	averaged []uint64

	// For the pass that is under way:
	buckets         [][]int // that are still to be sent, in the order that is the same on all ranks
	reached, filled []bool  // whether the loss depends on a parameter, and whether it got zeros for lack of a gradient
	awaited         []bool  // whether its gradient is still to be completed
}

// planBuckets groups the parameters that are not frozen. It does not look at which are used, as that may differ among the ranks.
func (p *DataParallel) planBuckets(s *tenon.Scope) (buckets [][]int) {
	var bucket []int
	room := min(firstBucketBytes, p.bucketBytes)
	for _, position := range p.order {
		parameter := p.parameters[position]
		if !s.Trains(parameter) {
			continue
		}
		bucket, room = append(bucket, position), room-parameter.Len()*parameter.Type().Size()
		if room <= 0 || len(bucket) == mostTensors {
			buckets, bucket, room = append(buckets, bucket), nil, p.bucketBytes
		}
	}
	if bucket != nil {
		buckets = append(buckets, bucket)
	}
	return buckets
}

func (p *DataParallel) beginPass(s *tenon.Scope, reached []bool) {
	p.buckets, p.reached, p.awaited, p.filled = nil, reached, slices.Clone(reached), make([]bool, len(reached))
	if !p.local {
		p.buckets = p.planBuckets(s)
	}
}

func (p *DataParallel) completeGradient(s *tenon.Scope, position int) {
	p.awaited[position] = false
	if p.reached[position] && s.Grad(p.parameters[position]) == nil {
		p.reached[position] = false
	}
	p.sendReadyBuckets(s)
}

func (p *DataParallel) sendReadyBuckets(s *tenon.Scope) {
	for len(p.buckets) > 0 && !slices.ContainsFunc(p.buckets[0], func(position int) bool { return p.awaited[position] }) {
		bucket := p.buckets[0]
		gradients := make([]*tenon.Tensor, len(bucket))
		for i, position := range bucket {
			parameter := p.parameters[position]
			if p.filled[position] = s.Grad(parameter) == nil; p.filled[position] {
				s.AddGrad(parameter, s.Zeros(parameter.Type()))
			}
			gradients[i] = nn.Flatten(s, s.Grad(parameter))
		}
		text := fmt.Sprintf("the mean of %d gradients, from %q to %q", len(bucket), p.names[bucket[0]], p.names[bucket[len(bucket)-1]])
		call := collective.Call{Kind: collective.AllReduce, Reduction: collective.Mean}
		p.world.start(s, "DataParallel", withData(call, text, fmt.Sprint(p.number, bucket), gradients...), gradients...)
		p.buckets = p.buckets[1:]
	}
}

func (p *DataParallel) endPass(s *tenon.Scope) {
	p.sendReadyBuckets(s)
	p.noteUsed(s)
	if p.averaged = nil; !p.local {
		p.averaged = p.versions(s)
	}
}

// noteUsed brings p.used up to date after a pass.
func (p *DataParallel) noteUsed(s *tenon.Scope) {
	kept, set, allUsed := make([]float32, len(p.parameters)), make([]float32, len(p.parameters)), true
	for i, parameter := range p.parameters {
		switch {
		case p.reached[i]:
			set[i] = 1
		case !s.Trains(parameter):
		case p.filled[i]:
			allUsed = false
		default:
			kept[i], allUsed = 1, false
		}
	}
	if allUsed {
		p.resetUsed(s)
	} else {
		s.Copy(p.used, s.Add(s.Mul(p.used, tenon.FromSlice(s, kept)), tenon.FromSlice(s, set)))
	}
}

// resetUsed makes any gradient count, also one that comes from no Backward.
func (p *DataParallel) resetUsed(s *tenon.Scope) {
	s.Infer(func(s *tenon.Scope) { s.Copy(p.used, s.Full(tenon.Float32, 1)) })
}

// versions returns that of each gradient, or 0 where there is none.
func (p *DataParallel) versions(s *tenon.Scope) []uint64 {
	versions := make([]uint64, len(p.parameters))
	for i, parameter := range p.parameters {
		if g := s.Grad(parameter); g != nil {
			versions[i] = s.Version(g)
		}
	}
	return versions
}

// finishAveraging averages all the gradients, unless none has changed since that was last done.
func (p *DataParallel) finishAveraging(s *tenon.Scope) {
	if slices.Equal(p.averaged, p.versions(s)) {
		return
	}
	outer := p.local
	p.local = false
	defer func() { p.local = outer }()
	p.beginPass(s, make([]bool, len(p.parameters)))
	p.endPass(s)
}
