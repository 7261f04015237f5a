package tune

import (
	"errors"
	"math/rand/v2"
	"slices"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

// scratch holds the memory of one timing.
type scratch struct {
	pool   *backend.Pool
	stream backend.Stream
	blocks []backend.Block
}

func (s *scratch) get(bytes int) (backend.Ptr, error) {
	b, err := s.pool.Get(bytes)
	s.blocks = append(s.blocks, b)
	return b.Ptr, err
}

func (s *scratch) release() error {
	err := s.stream.Sync()
	for _, b := range s.blocks {
		s.pool.Put(b)
	}
	return err
}

// scalarCount is at least the number of scalars that a call of d reads.
func scalarCount(d op.Desc) int {
	var program *expr.Program
	switch d := d.(type) {
	case op.Map:
		program = d.Program
	case op.MatMul:
		program = d.Custom
	case op.BlockProduct:
		program = d.Custom
	case op.Conv:
		program = d.Custom
	case op.IntegerConv:
		program = d.Finish
	}
	const mostWithoutProgram = 5 // a quantised layer
	if program == nil {
		return mostWithoutProgram
	}
	return max(program.Scalars, 1)
}

// prepare gives each plan a call. A plan for which memory is lacking gets no runs.
func (s *scratch) prepare(d op.Desc, plans []*backend.Plan) ([]trial, error) {
	var shared backend.Call
	for _, o := range d.Operands() {
		p, err := s.operand(&o)
		if err != nil {
			return nil, err
		}
		shared.Args = append(shared.Args, p)
	}
	shared.Scalars = slices.Repeat([]float64{1}, scalarCount(d))
	trials, workspace := make([]trial, len(plans)), 0
	for i, plan := range plans {
		var err error
		if plan.Workspace > workspace {
			var p backend.Ptr
			if p, err = s.get(plan.Workspace); err == nil {
				shared.Workspace, workspace = p, plan.Workspace
			}
		}
		call := shared
		if err == nil && plan.Packing != nil {
			call.Args, err = s.pack(plan.Packing, shared.Args)
		}
		if err == nil {
			trials[i] = trial{Step: backend.Step{Plan: plan, Call: call}, runs: 1}
		} else if i == 0 || !errors.Is(err, backend.ErrOutOfMemory) {
			return nil, err
		}
	}
	return trials, nil
}

func (s *scratch) pack(packing *backend.Packing, args []backend.Ptr) ([]backend.Ptr, error) {
	packed, err := s.get(packing.Bytes)
	if err != nil {
		return nil, err
	}
	original := args[packing.Operand]
	args = slices.Clone(args)
	args[packing.Operand] = packed
	return args, packing.Run(s.stream, packed, original)
}

// operand returns memory full of valid random values: zeros would run faster than real data.
func (s *scratch) operand(o *op.Operand) (backend.Ptr, error) {
	const patternBytes = 1 << 20
	p, err := s.get(o.Bytes())
	if err != nil || o.Role == op.Out || o.Bytes() == 0 {
		return p, err
	}
	t := o.Type
	if t == op.Bit {
		t = op.Uint8
	}
	random := rand.New(rand.NewPCG(1, 1))
	pattern := make([]byte, min(o.Bytes(), patternBytes))
	for at := 0; at < len(pattern); at += t.Size() {
		v := 2*random.Float64() - 1
		if o.Limit > 0 {
			v = float64(random.IntN(o.Limit))
		} else if !t.IsFloat() {
			v *= 128
		}
		t.Store(unsafe.Pointer(&pattern[at]), v)
	}
	for at := 0; at < o.Bytes() && err == nil; at += len(pattern) {
		err = s.stream.Upload(p.Add(at), pattern[:min(len(pattern), o.Bytes()-at)])
	}
	return p, err
}
