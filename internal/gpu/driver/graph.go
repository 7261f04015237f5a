package driver

import "unsafe"

var (
	cuStreamBeginCapture = cudaProcs.add("cuStreamBeginCapture_v2")
	cuStreamEndCapture   = cudaProcs.add("cuStreamEndCapture")
	cuGraphInstantiate   = cudaProcs.add("cuGraphInstantiateWithFlags")
	cuGraphGetNodes      = cudaProcs.add("cuGraphGetNodes")
	cuGraphNodeGetType   = cudaProcs.add("cuGraphNodeGetType")
	cuGraphDestroy       = cudaProcs.add("cuGraphDestroy")
	cuGraphLaunch        = cudaProcs.add("cuGraphLaunch")
	cuGraphExecDestroy   = cudaProcs.add("cuGraphExecDestroy")
)

// A Graph is recorded work, ready to launch.
type Graph struct {
	Kernels int // how many kernels one launch runs
	exec    uintptr
}

// BeginCapture makes s record work instead of running it. Meanwhile any thread,
// this one included, may still allocate memory and load modules.
func (s Stream) BeginCapture() error { return cuStreamBeginCapture.hot(uintptr(s), captureRelaxed) }

// EndCapture returns the work recorded since BeginCapture.
func (s Stream) EndCapture() (Graph, error) {
	var recorded uintptr
	if err := cuStreamEndCapture.cuda(uintptr(s), uintptr(unsafe.Pointer(&recorded))); err != nil {
		return Graph{}, err
	}
	defer invoke(cuGraphDestroy.addr, recorded)
	kernels, err := countKernels(recorded)
	if err != nil {
		return Graph{}, err
	}
	g := Graph{Kernels: kernels}
	err = cuGraphInstantiate.cuda(uintptr(unsafe.Pointer(&g.exec)), recorded, 0)
	return g, err
}

func countKernels(graph uintptr) (int, error) {
	var count int
	if err := cuGraphGetNodes.cuda(graph, 0, uintptr(unsafe.Pointer(&count))); err != nil || count == 0 {
		return 0, err
	}
	nodes := make([]uintptr, count)
	if err := cuGraphGetNodes.cuda(graph, uintptr(unsafe.Pointer(&nodes[0])), uintptr(unsafe.Pointer(&count))); err != nil {
		return 0, err
	}
	var kernels int
	var kind int32
	for _, node := range nodes {
		if err := cuGraphNodeGetType.cuda(node, uintptr(unsafe.Pointer(&kind))); err != nil {
			return 0, err
		}
		if kind == nodeKernel {
			kernels++
		}
	}
	return kernels, nil
}

// Launch queues the graph on s.
func (g Graph) Launch(s Stream) error { return cuGraphLaunch.hot(g.exec, uintptr(s)) }

// Destroy frees the graph once its launches are done.
func (g Graph) Destroy() error { return cuGraphExecDestroy.hot(g.exec) }
