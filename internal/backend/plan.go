package backend

import (
	"fmt"

	"github.com/tenon/tenon/internal/op"
)

// An Algorithm is one way to run the problems of a family.
type Algorithm struct {
	Name string
	// Plan takes a valid descriptor, on any goroutine. It gives a new plan, or a
	// Refusal; any other error is a fault of the device or its libraries.
	Plan func(op.Desc) (*Plan, error)
}

// For makes an algorithm from a function on its family's descriptor type.
func For[D op.Desc](name string, plan func(D) (*Plan, error)) Algorithm {
	return Algorithm{name, func(d op.Desc) (*Plan, error) {
		p, err := plan(d.(D))
		if err != nil {
			return nil, err
		}
		p.Algorithm = name
		return p, nil
	}}
}

// A Refusal is an algorithm's reason for not taking a problem. It reads after
// the algorithm's name, as in "needs a 3×3 filter".
type Refusal string

func (r Refusal) Error() string { return string(r) }

// Refuse formats a Refusal.
func Refuse(format string, args ...any) error { return Refusal(fmt.Sprintf(format, args...)) }

// A Plan runs one descriptor. It holds no per-call pointer, so many goroutines
// may run it at once. Nothing closes a plan, so one that holds memory
// outside the Go heap must free it with runtime.AddCleanup.
type Plan struct {
	Algorithm string
	// Workspace is the bytes of scratch memory that a call needs. It comes
	// aligned as Alloc aligns, with any content.
	Workspace int
	// Reluctant marks a plan that is right but probably slow for this problem.
	// The heuristic takes it only if every other plan is reluctant too.
	Reluctant bool
	// Passes counts a product's sweeps over memory: 1 when all is fused into it,
	// and one more for each separate sweep over C, A or B that the epilogue or
	// the sum takes. It is 0 in other families.
	Passes int
	// Packing, if not nil, replaces one operand with a prepared form. Only a
	// descriptor that marks that operand constant may have it.
	Packing *Packing
	// Code, if not nil, must be compiled before the first run, which otherwise waits for it.
	Code Code
	// Run queues the work. It keeps nothing of the call, never waits for the
	// device, and allocates no device memory, so that it can be recorded.
	Run func(Stream, *Call) error
}

// Code is a plan's machine code. Starting that of many plans before waiting for any compiles them side by side.
type Code interface {
	// Start begins to compile in the background, unless it has begun.
	Start()
	// Wait returns once the plan can run. After it has succeeded, it costs nearly nothing.
	Wait() error
}

// StartCompiling starts the plan's [Code], if it has any.
func (p *Plan) StartCompiling() {
	if p.Code != nil {
		p.Code.Start()
	}
}

// WaitForCode waits for the plan's [Code], if it has any.
func (p *Plan) WaitForCode() error {
	if p.Code == nil {
		return nil
	}
	return p.Code.Wait()
}

// PackingAtUse returns the packing that a caller must run, or nil if the operands go in as they are held.
func (p *Plan) PackingAtUse() *Packing {
	if p.Packing == nil || p.Packing.AtLoad {
		return nil
	}
	return p.Packing
}

// A Packing turns a constant operand into the form that a plan reads.
type Packing struct {
	// Enlarges says that the packed form takes several times the weight's memory.
	Enlarges bool
	// AtLoad says that callers hold the operand in the packed form alone, as they do an op.BlockMatrix.
	AtLoad  bool
	Operand int // its position among the descriptor's operands
	// Format names the form. Packings with the same format give the same bytes
	// from the same operand layout, so their plans share one copy.
	Format string
	Bytes  int
	Run    func(s Stream, packed, original Ptr) error
	// Unpack, if not nil, writes every element of the operand back, bit for bit.
	// The original can then be freed while only the packed form is in use.
	Unpack func(s Stream, original, packed Ptr) error
}

// A Call holds the arguments of one run.
type Call struct {
	Args      []Ptr // the first element of each operand, in the descriptor's order
	Scalars   []float64
	Workspace Ptr
}
