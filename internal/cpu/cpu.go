// Package cpu puts the CPU back end together from its families of algorithms.
package cpu

import (
	"cmp"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/attention"
	"github.com/tenon/tenon/internal/cpu/blocks"
	"github.com/tenon/tenon/internal/cpu/cached"
	"github.com/tenon/tenon/internal/cpu/conv"
	"github.com/tenon/tenon/internal/cpu/elementwise"
	"github.com/tenon/tenon/internal/cpu/gather"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/cpu/integer"
	"github.com/tenon/tenon/internal/cpu/matmul"
	"github.com/tenon/tenon/internal/cpu/norm"
	"github.com/tenon/tenon/internal/cpu/pool"
	"github.com/tenon/tenon/internal/cpu/qconv"
	"github.com/tenon/tenon/internal/cpu/reduce"
	"github.com/tenon/tenon/internal/cpu/sequence"
	"github.com/tenon/tenon/internal/cpu/spatial"
)

// MaxThreads is the most threads that Open takes.
const MaxThreads = host.MaxThreads

// Open returns the CPU, at the best instruction set that TENON_ISA allows. With 0 threads, it takes as many as can run at once.
func Open(threads int) (backend.Backend, error) {
	isa, err := host.ChooseISA()
	if err != nil {
		return nil, err
	}
	m := host.New(isa, cmp.Or(threads, host.DefaultThreads()))
	elementwise.Register(m)
	matmul.Register(m)
	blocks.Register(m)
	conv.Register(m)
	qconv.Register(m)
	integer.Register(m)
	pool.Register(m)
	gather.Register(m)
	spatial.Register(m)
	reduce.Register(m)
	sequence.Register(m)
	norm.Register(m)
	attention.Register(m)
	cached.Register(m)
	return m, nil
}
