package driver

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"unsafe"
)

var ltProcs procs

var (
	ltGetVersion       = ltProcs.add("cublasLtGetVersion")
	ltGetStatusName    = ltProcs.add("cublasLtGetStatusName")
	ltCreate           = ltProcs.add("cublasLtCreate")
	ltDestroy          = ltProcs.add("cublasLtDestroy")
	ltLayoutInit       = ltProcs.add("cublasLtMatrixLayoutInit_internal")
	ltLayoutSet        = ltProcs.add("cublasLtMatrixLayoutSetAttribute")
	ltDescInit         = ltProcs.add("cublasLtMatmulDescInit_internal")
	ltDescSet          = ltProcs.add("cublasLtMatmulDescSetAttribute")
	ltPreferenceInit   = ltProcs.add("cublasLtMatmulPreferenceInit_internal")
	ltPreferenceSet    = ltProcs.add("cublasLtMatmulPreferenceSetAttribute")
	ltAlgoGetHeuristic = ltProcs.add("cublasLtMatmulAlgoGetHeuristic")
	ltMatmul           = ltProcs.add("cublasLtMatmul")
)

// LoadLt loads cuBLASLt.
func LoadLt() (Library, error) { return loadLt() }

var loadLt = sync.OnceValues(toolkitLibrary{
	name:   "cuBLASLt",
	file:   "libcublasLt.so",
	wheels: map[int]string{12: "nvidia-cublas-cu12", 13: "'nvidia-cublas==13.*'"},
	open: func(handle uintptr, path string) (Library, error) {
		if err := ltProcs.resolve(handle); err != nil {
			return Library{}, err
		}
		version := int(ltGetVersion.call())
		return Library{fileOf(handle, ltGetVersion, path), version / 10000, version / 100 % 100, version % 100}, nil
	},
}.load)

// lt calls a function of cuBLASLt; see proc.call.
//
//go:uintptrescapes
func (p *proc) lt(args ...uintptr) error { return p.hotLt(args...) }

// hotLt is hot for cuBLASLt.
func (p *proc) hotLt(args ...uintptr) error {
	if status := int32(invoke(p.addr, args...)); status != 0 {
		return fmt.Errorf("%s: %s", p.name, returnedString(ltGetStatusName.call(uintptr(status))))
	}
	return nil
}

// Enumerations of cuBLASLt.
type (
	// A DataType is the type of a matrix's elements.
	DataType int32
	// A ComputeType is the precision of a product.
	ComputeType int32
	// An Epilogue is work that a product does besides.
	Epilogue uint32
)

// The descriptors live in Go's memory, so that the collector frees them with
// their plan. They have grown between versions, so each has room to spare.
type (
	ltLayout     [32]uint64
	ltDesc       [64]uint64
	ltPreference [32]uint64
)

// An Algo is one of cuBLASLt's ways to run a product.
type Algo struct {
	config    [8]uint64
	Workspace uint64 // in bytes
	state     int32
	_         float32
	_         [4]int32
}

// An Lt is cuBLASLt's state for one GPU. Any number of threads may share it.
type Lt uintptr

// NewLt loads cuBLASLt and starts it in the current context.
func NewLt() (Lt, error) {
	if _, err := LoadLt(); err != nil {
		return 0, err
	}
	var lt Lt
	err := ltCreate.lt(uintptr(unsafe.Pointer(&lt)))
	return lt, err
}

// Destroy frees the state.
func (lt Lt) Destroy() error { return ltDestroy.hotLt(uintptr(lt)) }

// A Matrix describes a column-major operand as it is stored. Sizes count elements.
type Matrix struct {
	Type        DataType
	Rows, Cols  int
	Leading     int
	BatchStride int
	Align       int // of its address, in bytes
}

// A ProductSpec describes D = epilogue(alpha·op(A)·op(B) + beta·C), where C is laid out as D is.
type ProductSpec struct {
	A, B, D        Matrix
	TransA, TransB bool
	Batch          int
	Compute        ComputeType
	Scale          DataType // of alpha and beta
	Epilogue       Epilogue
	AuxLeading     int // of what the epilogue saves or reads
	BiasAlign      int
	AuxAlign       int
}

// A Product holds the descriptors of a ProductSpec. It never changes, so streams can share it.
type Product struct {
	spec    ProductSpec
	lt      Lt
	desc    ltDesc
	a, b, d ltLayout
}

// setAttribute sets an attribute of a descriptor, with the function for its type.
func setAttribute[D, V any](set *proc, descriptor *D, attribute uintptr, value V) error {
	return set.lt(uintptr(unsafe.Pointer(descriptor)), attribute, uintptr(unsafe.Pointer(&value)), unsafe.Sizeof(value))
}

func (l *ltLayout) init(m Matrix, batch int) error {
	err := ltLayoutInit.lt(uintptr(unsafe.Pointer(l)), unsafe.Sizeof(*l),
		uintptr(m.Type), uintptr(m.Rows), uintptr(m.Cols), uintptr(m.Leading))
	if err != nil || batch == 1 {
		return err
	}
	return errors.Join(
		setAttribute(ltLayoutSet, l, layoutBatchCount, int32(batch)),
		setAttribute(ltLayoutSet, l, layoutBatchStride, int64(m.BatchStride)))
}

// NewProduct makes the descriptors for spec.
func (lt Lt) NewProduct(spec ProductSpec) (*Product, error) {
	p := &Product{spec: spec, lt: lt}
	err := errors.Join(
		p.a.init(spec.A, spec.Batch), p.b.init(spec.B, spec.Batch), p.d.init(spec.D, spec.Batch),
		ltDescInit.lt(uintptr(unsafe.Pointer(&p.desc)), unsafe.Sizeof(p.desc), uintptr(spec.Compute), uintptr(spec.Scale)))
	set := func(attribute uintptr, wanted bool, value int32) {
		if wanted && err == nil {
			err = setAttribute(ltDescSet, &p.desc, attribute, value)
		}
	}
	set(descTransA, spec.TransA, opTranspose)
	set(descTransB, spec.TransB, opTranspose)
	set(descEpilogue, true, int32(spec.Epilogue))
	if err != nil {
		return nil, err
	}
	// The heuristic reads only the alignment of these two addresses.
	return p, errors.Join(
		setAttribute(ltDescSet, &p.desc, descBias, uintptr(spec.BiasAlign)),
		setAttribute(ltDescSet, &p.desc, descAux, uintptr(spec.AuxAlign)),
		setAttribute(ltDescSet, &p.desc, descAuxLeading, int64(spec.AuxLeading)))
}

// Algos returns at most count algorithms, the most promising first. Those that
// split K sum the parts in the compute type, in a fixed order.
func (p *Product) Algos(maxWorkspace, count int) ([]Algo, error) {
	pref := new(ltPreference)
	if err := ltPreferenceInit.lt(uintptr(unsafe.Pointer(pref)), unsafe.Sizeof(*pref)); err != nil {
		return nil, err
	}
	err := errors.Join(
		setAttribute(ltPreferenceSet, pref, prefWorkspace, uint64(maxWorkspace)),
		setAttribute(ltPreferenceSet, pref, prefReductions, uint32(reduceInComputeType)),
		setAttribute(ltPreferenceSet, pref, prefAlignA, uint32(p.spec.A.Align)),
		setAttribute(ltPreferenceSet, pref, prefAlignB, uint32(p.spec.B.Align)),
		setAttribute(ltPreferenceSet, pref, prefAlignC, uint32(p.spec.D.Align)),
		setAttribute(ltPreferenceSet, pref, prefAlignD, uint32(p.spec.D.Align)))
	if err != nil {
		return nil, err
	}
	algos := make([]Algo, count)
	var found int32
	err = ltAlgoGetHeuristic.lt(uintptr(p.lt), uintptr(unsafe.Pointer(&p.desc)),
		uintptr(unsafe.Pointer(&p.a)), uintptr(unsafe.Pointer(&p.b)), uintptr(unsafe.Pointer(&p.d)), uintptr(unsafe.Pointer(&p.d)),
		uintptr(unsafe.Pointer(pref)), uintptr(count), uintptr(unsafe.Pointer(&algos[0])), uintptr(unsafe.Pointer(&found)))
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(algos[:found], func(a Algo) bool { return a.state != 0 }), nil
}

// A ProductCall holds what differs between calls. It belongs to one stream.
type ProductCall struct {
	Alpha, Beta uint64 // the bits of values of the scale type
	A, B, C, D  Ptr
	Bias, Aux   Ptr // zero where the epilogue has none
	Workspace   Ptr
	desc        ltDesc // the product's, with this call's addresses
}

// Run queues the product. It does not allocate.
func (p *Product) Run(s Stream, algo *Algo, c *ProductCall) error {
	c.desc = p.desc
	desc := heapAddress(unsafe.Pointer(&c.desc))
	if c.Bias != 0 {
		if err := ltDescSet.hotLt(desc, descBias, heapAddress(unsafe.Pointer(&c.Bias)), unsafe.Sizeof(c.Bias)); err != nil {
			return err
		}
	}
	if c.Aux != 0 {
		if err := ltDescSet.hotLt(desc, descAux, heapAddress(unsafe.Pointer(&c.Aux)), unsafe.Sizeof(c.Aux)); err != nil {
			return err
		}
	}
	layoutD := heapAddress(unsafe.Pointer(&p.d))
	err := ltMatmul.hotLt(uintptr(p.lt), desc, heapAddress(unsafe.Pointer(&c.Alpha)),
		c.A, heapAddress(unsafe.Pointer(&p.a)), c.B, heapAddress(unsafe.Pointer(&p.b)),
		heapAddress(unsafe.Pointer(&c.Beta)), c.C, layoutD, c.D, layoutD,
		heapAddress(unsafe.Pointer(algo)), c.Workspace, uintptr(algo.Workspace), uintptr(s))
	runtime.KeepAlive(p)
	runtime.KeepAlive(algo)
	runtime.KeepAlive(c)
	return err
}
