package conv

import (
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/elementwise"
	"github.com/tenon/tenon/internal/op"
)

// A writer takes sums to the target. Kernels store there themselves when they
// can apply the whole epilogue. Otherwise they store rows of a panel's pitch in
// scratch memory, and flush finishes those while they are hot.
type writer struct {
	*problem
	steps   extent // of the target
	fusable bool
	// afterBias is the epilogue without its bias. It is nil if that is fusable.
	program, afterBias *elementwise.Kernel
}

func (p *problem) newWriter() *writer {
	w := &writer{problem: p, steps: p.target.steps(p.size)}
	// Kernels have one addend, and add it before the activation.
	w.fusable = !p.Type.IsHalf() && p.Activation <= op.ReLU && p.Custom == nil && (!p.Accumulate || p.Activation == op.Identity && !p.HasResidual)
	if w.program = p.compileEpilogue(p.Epilogue); !w.fusable {
		rest := p.Epilogue
		rest.HasBias = false
		w.afterBias = p.compileEpilogue(rest)
	}
	return w
}

func (p *problem) compileEpilogue(e op.Epilogue) *elementwise.Kernel {
	spec := elementwise.Spec{Program: e.Program(), Compute: p.Type.Wide()}
	for i := range op.EpilogueInputs + 1 {
		if i == op.EpilogueInputs || spec.Program.Reads(i) {
			spec.Types[i], spec.Cols[i] = p.Type, 1
		}
	}
	spec.Types[op.EpilogueSum] = spec.Compute
	return elementwise.Compile(p.isa, spec)
}

// fuses reports whether kernels store a panel straight into the target.
func (w *writer) fuses(pn *panel) bool { return w.fusable && w.isWhole(pn) }

func (w *writer) isWhole(pn *panel) bool { return pn.channels == pn.vectors*w.lanes }

// fused returns where a kernel stores a panel of the pixel at an offset, and what it applies first.
// Unless the epilogue is fusable, that is only the bias, and finishInPlace must follow.
func (w *writer) fused(call *backend.Call, pn *panel, pixel int) (dst unsafe.Pointer, f finish) {
	pixel += pn.first * w.size
	dst = unsafe.Add(call.Args[w.target.operand].Host(), pixel)
	if w.HasBias {
		f.bias = unsafe.Add(call.Args[op.ConvBias].Host(), pn.first*w.size)
	}
	if !w.fusable {
		return dst, f
	}
	if f.relu = w.Activation == op.ReLU; w.HasResidual {
		f.addend = unsafe.Add(call.Args[op.ConvResidual].Host(), pixel)
	} else if w.Accumulate {
		f.addend = dst
	}
	return dst, f
}

// flush finishes count rows of sums, sumStep apart, into the pixels that lie step apart from an offset.
func (w *writer) flush(call *backend.Call, pn *panel, sums unsafe.Pointer, sumStep, count, pixel, step int) {
	b := w.epilogueBlock(call, pn, sums, sumStep, count, pixel, step)
	w.program.Run(&b)
}

// finishInPlace is flush for sums that are in the target, and have their bias.
func (w *writer) finishInPlace(call *backend.Call, pn *panel, count, pixel, step int) {
	sums := unsafe.Add(call.Args[w.target.operand].Host(), pixel+pn.first*w.size)
	b := w.epilogueBlock(call, pn, sums, step, count, pixel, step)
	if step == pn.channels*w.size { // One long row is quicker than many short ones.
		b.Rows, b.Cols = 1, count*pn.channels
	}
	w.afterBias.Run(&b)
}

func (w *writer) epilogueBlock(call *backend.Call, pn *panel, sums unsafe.Pointer, sumStep, count, pixel, step int) elementwise.Block {
	pixel += pn.first * w.size
	dst := unsafe.Add(call.Args[w.target.operand].Host(), pixel)
	b := elementwise.Block{Rows: count, Cols: pn.channels, Scalars: call.Scalars}
	b.Ptr[op.EpilogueSum], b.RowBytes[op.EpilogueSum] = sums, sumStep
	b.Ptr[op.EpilogueOld], b.RowBytes[op.EpilogueOld] = dst, step
	b.Ptr[op.EpilogueInputs], b.RowBytes[op.EpilogueInputs] = dst, step
	if w.HasBias {
		b.Ptr[op.EpilogueBias] = unsafe.Add(call.Args[op.ConvBias].Host(), pn.first*w.size)
	}
	if w.HasResidual {
		b.Ptr[op.EpilogueResidual], b.RowBytes[op.EpilogueResidual] = unsafe.Add(call.Args[op.ConvResidual].Host(), pixel), step
	}
	return b
}
