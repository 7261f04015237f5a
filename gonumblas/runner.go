package gonumblas

import (
	"fmt"
	"runtime"
	"sync"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/cpu/matmul"
	"github.com/tenon/tenon/internal/op"
)

// machine lives as long as the process. Its workers sleep between products.
var machine = sync.OnceValue(func() *host.Machine {
	isa, err := host.ChooseISA()
	must(err)
	return host.New(isa, runtime.GOMAXPROCS(0))
})

// must panics, as BLAS has no other way to report an error.
func must(err error) {
	if err != nil {
		panic(fmt.Errorf("gonumblas: %w", err))
	}
}

// A runner serves one call at a time, so its plans and memory need no lock.
type runner struct {
	stream    backend.Stream
	plans     map[problem]*backend.Plan
	call      backend.Call
	workspace int // bytes that call has
}

const mostPlans = 256

// The garbage collector frees the runners that stay idle, with their workspaces.
var runners = sync.Pool{New: func() any {
	stream, err := machine().NewStream()
	must(err)
	return &runner{
		stream: stream, plans: map[problem]*backend.Plan{},
		call: backend.Call{Args: make([]backend.Ptr, op.MatMulOperands), Scalars: make([]float64, 1)},
	}
}}

func run(p problem, alpha float64, a, b, c backend.Ptr) {
	r := runners.Get().(*runner)
	plan, call := r.plan(p), &r.call
	call.Args[op.MatMulA], call.Args[op.MatMulB], call.Args[op.MatMulC], call.Scalars[0] = a, b, c, alpha
	must(plan.Run(r.stream, call))
	clear(call.Args) // They must not keep the caller's matrices alive.
	runners.Put(r)
}

// plan also makes room for the plan's workspace.
func (r *runner) plan(p problem) *backend.Plan {
	if plan := r.plans[p]; plan != nil {
		return plan
	}
	if len(r.plans) == mostPlans {
		clear(r.plans)
	}
	plan := matmul.Plan(machine(), p.descriptor())
	if plan.Workspace > r.workspace {
		const alignment = 64
		r.workspace = plan.Workspace + plan.Workspace/4 // Shapes that grow slowly should not allocate each time.
		memory := backend.HostPtr(make([]byte, r.workspace+alignment))
		r.call.Workspace = memory.Add(int(-memory.Address() % alignment))
	}
	r.plans[p] = plan
	return plan
}
