package gpu

import (
	"math"
	"slices"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/gpu/driver"
	"github.com/tenon/tenon/internal/op"
)

// startLt loads cuBLASLt on first need. Its absence is a refusal.
func (d *device) startLt() (driver.Lt, error) {
	if d.context == nil {
		return 0, backend.Refuse("needs a GPU")
	}
	if _, err := driver.LoadLt(); err != nil {
		return 0, backend.Refusal("cannot run: " + err.Error())
	}
	return d.lt.get("", func() (lt driver.Lt, err error) {
		err = d.context.Do(func() error {
			lt, err = driver.NewLt()
			return err
		})
		return lt, err
	})
}

var ltTypes = map[op.DType]driver.DataType{
	op.Float16: driver.Float16, op.BFloat16: driver.BFloat16, op.Float32: driver.Float32, op.Float64: driver.Float64,
	op.Int8: driver.Int8, op.Int32: driver.Int32,
}

// transpose turns p into Cᵀ = Bᵀ · Aᵀ. A bias or an aux operand would not follow.
func (p *product) transpose() {
	p.M, p.N, p.A, p.B = p.N, p.M, p.B, p.A
	for _, m := range []*op.Matrix{&p.A, &p.B, &p.C, &p.Residual} {
		m.Row, m.Col = m.Col, m.Row
	}
	p.refs[op.MatMulA], p.refs[op.MatMulB] = p.refs[op.MatMulB], p.refs[op.MatMulA]
	if p.Misaligned.Has(op.MatMulA) != p.Misaligned.Has(op.MatMulB) {
		p.Misaligned ^= 1<<op.MatMulA | 1<<op.MatMulB
	}
	p.Sum = map[op.SumOf]op.SumOf{op.SumA: op.SumB, op.SumB: op.SumA}[p.Sum]
}

// ltEpilogue returns cuBLASLt's form of p's epilogue, apart from what alpha and beta do.
func (p *product) ltEpilogue() (driver.Epilogue, error) {
	type key struct {
		op.Activation
		op.AuxMode
	}
	e, ok := map[key]driver.Epilogue{
		{op.Identity, op.AuxNone}: 0,
		{op.ReLU, op.AuxNone}:     driver.EpilogueReLU,
		{op.ReLU, op.AuxGrad}:     driver.EpilogueReLUGrad,
	}[key{p.Activation, p.Aux}]
	if p.HasBias {
		e |= driver.EpilogueBias
	}
	switch {
	case p.Activation == op.ReLU && p.Aux == op.AuxSave:
		return 0, backend.Refuse("sets ReLU's mask at exactly 0, where the gradient must be 0")
	case p.Activation == op.GELUTanh:
		return 0, backend.Refuse("gives NaN for GELU and its gradient at −Inf, where both are 0")
	case p.Custom != nil:
		return 0, backend.Refuse("has no epilogue for an expression")
	case !ok:
		return 0, backend.Refuse("has no epilogue for %v", p.Activation)
	case p.Accumulate && p.C.Type == op.Float16:
		return 0, backend.Refuse("may round a sum to float16, where it could overflow, before it adds C")
	case p.Accumulate && (p.HasResidual || p.Activation != op.Identity):
		return 0, backend.Refuse("adds one matrix only, before the activation")
	case p.HasResidual && (p.Residual != p.C || p.Misaligned.Has(op.MatMulResidual)):
		return 0, backend.Refuse("needs the residual laid out as C is")
	case p.HasBias && (p.BiasType != p.C.Type || p.Aux == op.AuxGrad || p.Misaligned.Has(op.MatMulBias)):
		return 0, backend.Refuse("needs an aligned bias of C's type, in a forward pass")
	case p.Aux != op.AuxNone && p.BatchRank > 0:
		return 0, backend.Refuse("reads a mask only for single matrices")
	case e != 0 && !p.A.Type.IsFloat():
		return 0, backend.Refuse("has no epilogue for integers")
	case p.Sum != op.SumNone && (e != 0 || p.SumAccumulate || p.SumType != p.C.Type || p.Misaligned.Has(op.MatMulSum)):
		return 0, backend.Refuse("only overwrites an aligned sum of C's type, with no other epilogue")
	case p.Sum == op.SumA:
		return driver.EpilogueSumB, nil
	case p.Sum == op.SumB:
		return driver.EpilogueSumA, nil
	}
	return max(e, driver.EpilogueNone), nil
}

// ltSpec describes p, whose C is row-major, to cuBLASLt, which is column-major:
// its A is our B, and its B is our A. Its batch is p's axis, or all of them if that is negative.
func (p *product) ltSpec(axis int) (spec driver.ProductSpec, err error) {
	if spec.Batch = p.Batches(); axis >= 0 {
		spec.Batch = p.Batch[axis]
	} else {
		axis = max(p.BatchRank-1, 0)
	}
	largest := spec.Batch
	describe := func(operand int) (driver.Matrix, bool) {
		m, _, _ := p.matrix(operand)
		s, _ := p.storage(operand)
		largest = max(largest, s.lines, s.leading)
		return driver.Matrix{
			Type: ltTypes[m.Type], Rows: s.length, Cols: s.lines, Leading: s.leading,
			BatchStride: m.Batch[axis], Align: p.alignment(operand),
		}, !s.byRow
	}
	spec.A, spec.TransA = describe(op.MatMulB)
	spec.B, spec.TransB = describe(op.MatMulA)
	spec.D, _ = describe(op.MatMulC)
	if largest > math.MaxInt32 {
		return spec, backend.Refuse("needs sizes and strides below 2³¹")
	}
	spec.Scale = ltTypes[p.sumType()]
	spec.Compute = map[op.DType]driver.ComputeType{
		op.Float32: driver.ComputeFloat32, op.Float64: driver.ComputeFloat64, op.Int32: driver.ComputeInt32,
	}[p.sumType()]
	if p.TF32 && p.A.Type == op.Float32 {
		spec.Compute = driver.ComputeTF32
	}
	if p.HasBias || p.Sum != op.SumNone {
		spec.BiasAlign = op.VectorBytes
	}
	if p.Aux != op.AuxNone {
		spec.AuxAlign, spec.AuxLeading = op.VectorBytes, p.AuxStride()
	}
	spec.Epilogue, err = p.ltEpilogue()
	return spec, err
}

// ltAlgo asks cuBLASLt how to run spec.
func (b *builder) ltAlgo(spec driver.ProductSpec, choice ltChoice) (*driver.Product, *driver.Algo, error) {
	lt, err := b.startLt()
	if err != nil {
		return nil, nil, err
	}
	workspace := 32 << 20 // what NVIDIA advises for Hopper, and more than it does for older chips
	if choice.noWorkspace {
		workspace = 0
	}
	var descriptors *driver.Product
	var algos []driver.Algo
	err = b.context.Do(func() (err error) {
		if descriptors, err = lt.NewProduct(spec); err == nil {
			algos, err = descriptors.Algos(workspace, ltRanks)
		}
		if err != nil {
			return backend.Refuse("was turned down by %v", err)
		}
		return nil
	})
	if err != nil {
		return nil, nil, err
	}
	if choice.rank >= len(algos) {
		return nil, nil, backend.Refuse("needs suggestion %d from cuBLASLt, which has %d", choice.rank+1, len(algos))
	}
	return descriptors, &algos[choice.rank], nil
}

// callLt adds a product whose operands suit cuBLASLt, if it has the whole epilogue.
func (b *builder) callLt(p product, choice ltChoice) error {
	if s, _ := p.storage(op.MatMulC); !s.byRow {
		if p.HasBias || p.Aux != op.AuxNone {
			return backend.Refuse("needs a row-major C for this epilogue")
		}
		p.transpose()
	}
	axis, outer := -1, op.MatMul{}
	if p.loopsOverBatch() {
		axis, outer = slices.Index(p.Batch[:], slices.Max(p.Batch[:])), p.MatMul
		outer.Batch[axis] = 1
	}
	spec, err := p.ltSpec(axis)
	if err != nil {
		return err
	}
	call := ltCall{}
	if call.descriptors, call.algo, err = b.ltAlgo(spec, choice); err != nil {
		return err
	}
	defer b.releaseTo(b.scratchTop)
	if call.algo.Workspace > 0 {
		call.workspace = b.scratch(int(call.algo.Workspace))
	}
	for i := range outer.Batches() {
		b.steps = append(b.steps, call.bind(&p, &outer, i).queue)
	}
	return nil
}

// An ltCall is one call of cublasLtMatmul, in cuBLASLt's names for the operands.
type ltCall struct {
	descriptors                      *driver.Product
	algo                             *driver.Algo
	a, b, c, d, bias, aux, workspace ref
	scale                            scalar // of no type if alpha is 1
	one, beta                        uint64
}

// bind returns the call for position i of the batch axes in outer.
func (l ltCall) bind(p *product, outer *op.MatMul, i int) *ltCall {
	at := func(operand int) ref {
		m, _, _ := p.matrix(operand)
		return p.refs[operand].plus(outer.BatchOffset(m, i) * m.Type.Size())
	}
	l.a, l.b, l.c, l.d = at(op.MatMulB), at(op.MatMulA), at(op.MatMulC), at(op.MatMulC)
	p.sumType().Store(unsafe.Pointer(&l.one), 1)
	if p.Scaled {
		l.scale = scalar{0, p.sumType()}
	}
	if p.HasResidual {
		l.c = at(op.MatMulResidual)
	}
	if p.HasResidual || p.Accumulate {
		l.beta = l.one
	}
	if p.HasBias {
		l.bias = p.refs[op.MatMulBias]
	} else if p.Sum != op.SumNone {
		l.bias = p.refs[op.MatMulSum]
	}
	if p.Aux != op.AuxNone {
		l.aux = p.refs[op.MatMulAux]
	}
	return &l
}

func (l *ltCall) queue(s *stream, c *backend.Call) error {
	call := &s.product
	if call.Alpha, call.Beta = l.one, l.beta; l.scale.as != op.Invalid {
		l.scale.store(&call.Alpha, c)
	}
	call.A, call.B, call.C, call.D = l.a.address(s, c), l.b.address(s, c), l.c.address(s, c), l.d.address(s, c)
	call.Bias, call.Aux, call.Workspace = l.bias.address(s, c), l.aux.address(s, c), l.workspace.address(s, c)
	return l.descriptors.Run(s.handle, l.algo, call)
}
