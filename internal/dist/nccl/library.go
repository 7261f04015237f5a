package nccl

import (
	"fmt"
	"os"
	"sync"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/dist/collective"
	"github.com/tenon/tenon/internal/dist/dl"
	"github.com/tenon/tenon/internal/gpu/driver"
)

// An ID is ncclUniqueId, by which the ranks of a communicator find one another.
type ID struct{ Bytes [128]byte }

// The values of ncclDataType_t and ncclRedOp_t.
var (
	dataTypes = map[tenon.DType]int32{
		tenon.Uint8: 1, tenon.Int32: 2, tenon.Int64: 4, tenon.Float16: 6, tenon.Float32: 7, tenon.Float64: 8, tenon.BFloat16: 9,
	}
	operators = [...]int32{collective.Sum: 0, collective.Max: 2, collective.Min: 3, collective.Mean: 4}
)

const inProgress = 7 // ncclInProgress, which is no error

// A library is a loaded NCCL. Its functions return 0 or an error code.
type library struct {
	version string

	getVersion           func(version *int32) int32
	getUniqueID          func(id *ID) int32
	initRank             func(comm *uintptr, size int32, id ID, rank int32) int32
	destroy, abort       func(comm uintptr) int32
	asyncError           func(comm uintptr, code *int32) int32
	errorString          func(code int32) string
	lastError            func(comm uintptr) string
	groupStart, groupEnd func() int32

	allReduce, reduceScatter func(send, receive uintptr, count int, datatype, op int32, comm, stream uintptr) int32
	broadcast                func(send, receive uintptr, count int, datatype, root int32, comm, stream uintptr) int32
	allGather                func(send, receive uintptr, count int, datatype int32, comm, stream uintptr) int32
}

var load = sync.OnceValues(func() (*library, error) {
	// By default NCCL connects to other ranks and registers buffers with them as it queues a collective.
	// The host would then wait where no timeout can reach it, also while it records a graph.
	for _, name := range []string{"NCCL_RUNTIME_CONNECT", "NCCL_GRAPH_REGISTER"} {
		if err := setDefault(name, "0"); err != nil {
			return nil, err
		}
	}
	l := new(library)
	return l, driver.Find("NCCL", "libnccl.so", 2, map[int]string{12: "nvidia-nccl-cu12", 13: "nvidia-nccl-cu13"}, l.bind)
})

func setDefault(name, value string) error {
	if os.Getenv(name) != "" {
		return nil
	}
	return os.Setenv(name, value)
}

func (l *library) bind(handle uintptr) error {
	err := dl.Library(handle).Bind(map[string]any{
		"ncclGetVersion": &l.getVersion, "ncclGetUniqueId": &l.getUniqueID, "ncclCommInitRank": &l.initRank,
		"ncclCommDestroy": &l.destroy, "ncclCommAbort": &l.abort, "ncclCommGetAsyncError": &l.asyncError,
		"ncclGetErrorString": &l.errorString, "ncclGetLastError": &l.lastError, "ncclGroupStart": &l.groupStart, "ncclGroupEnd": &l.groupEnd,
		"ncclAllReduce": &l.allReduce, "ncclReduceScatter": &l.reduceScatter, "ncclBroadcast": &l.broadcast, "ncclAllGather": &l.allGather,
	})
	if err != nil {
		return err
	}
	var v int32
	l.getVersion(&v)
	l.version = fmt.Sprintf("%d.%d.%d", v/10000, v/100%100, v%100)
	return nil
}

func (l *library) check(call string, code int32) error {
	if code == 0 || code == inProgress {
		return nil
	}
	if detail := l.lastError(0); detail != "" {
		return fmt.Errorf("%s: %s: %s", call, l.errorString(code), detail)
	}
	return fmt.Errorf("%s: %s", call, l.errorString(code))
}

// Load loads NCCL, or says how to install it.
func Load() error {
	_, err := load()
	return err
}

// NewID returns an id for a new communicator. NCCL listens for its ranks until all have come.
func NewID() (id ID, err error) {
	l, err := load()
	if err != nil {
		return id, err
	}
	err = l.check("ncclGetUniqueId", l.getUniqueID(&id))
	return id, err
}

// ShareGPU must come before Start on a rank whose GPU another rank has too. NCCL refuses
// that within one host, so the rank poses as a host of its own, and the data goes through sockets.
func ShareGPU(host string, rank int) error {
	return setDefault("NCCL_HOSTID", fmt.Sprintf("%s-rank-%d", host, rank))
}
