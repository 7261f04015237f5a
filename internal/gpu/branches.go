package gpu

import (
	"errors"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/gpu/driver"
)

// In a chain of short kernels the GPU idles at the end of each. So a graph runs a long
// stretch of independent steps, such as an optimiser's, on several branches at once.
const (
	branchCount   = 8
	leastBranched = 32 // steps, below which forking and joining may cost more than they save
)

// recordSteps runs steps on a stream that is being captured.
func (s *stream) recordSteps(steps []backend.Step) error {
	defer func() { s.overlapping = false }()
	s.overlapping = driver.CanOverlap(s.Arch)
	for len(steps) > 0 {
		independent := 0
		for independent < len(steps) && steps[independent].Independent {
			independent++
		}
		if independent >= leastBranched {
			if err := s.recordBranches(steps[:independent]); err != nil {
				return err
			}
			steps = steps[independent:]
			continue
		}
		if err := steps[0].Plan.Run(s, &steps[0].Call); err != nil {
			return err
		}
		steps = steps[1:]
	}
	return nil
}

// recordBranches deals the steps out to the branches, which all start after the stream's earlier work and end before its later work.
func (s *stream) recordBranches(steps []backend.Step) error {
	trunk, overlapping := s.handle, s.overlapping
	defer func() { s.handle, s.overlapping = trunk, overlapping }()
	if err := s.makeBranches(); err != nil {
		return err
	}
	steps, last := steps[:len(steps)-1], &steps[len(steps)-1]
	err := s.forked.Record(trunk)
	for i, branch := range s.branches {
		s.handle, err = branch, errors.Join(err, branch.After(s.forked))
		for j := i; j < len(steps) && err == nil; j += branchCount {
			s.overlapping = overlapping && j > i
			err = steps[j].Plan.Run(s, &steps[j].Call)
		}
		// Even after an error, a capture can only end once every branch has joined.
		err = errors.Join(err, s.joined.Record(branch), trunk.After(s.joined))
	}
	if err != nil {
		return err
	}
	// The last step waits for all the branches in full, so that the next kernel has only one to overlap with.
	s.handle, s.overlapping = trunk, false
	return last.Plan.Run(s, &last.Call)
}

func (s *stream) makeBranches() (err error) {
	for _, e := range []*driver.Event{&s.forked, &s.joined} {
		if *e == 0 && err == nil {
			*e, err = driver.NewEvent(false)
		}
	}
	for i := range s.branches {
		if s.branches[i] == 0 && err == nil {
			s.branches[i], err = driver.NewStream()
		}
	}
	return noteOutOfMemory(err)
}
