package mpi

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unsafe"

	"github.com/tenon/tenon/internal/dist/dl"
	"github.com/tenon/tenon/internal/dist/launcher"
)

// An abi has the constants of one of MPI's binary interfaces. A handle is an int in MPICH's and a
// pointer in the others. Both travel in a whole register, so the functions are called alike.
type abi struct {
	name                                 string
	world, errorsReturn                  uintptr
	byte, float32, float64, int32, int64 uintptr
	sum, min, max                        uintptr
	threadFunneled                       int32
}

var (
	mpichABI = abi{
		name: "MPICH's", world: 0x44000000, errorsReturn: 0x54000001,
		byte: 0x4c00010d, float32: 0x4c00040a, float64: 0x4c00080b, int32: 0x4c000439, int64: 0x4c00083a,
		sum: 0x58000003, min: 0x58000002, max: 0x58000001, threadFunneled: 1,
	}
	standardABI = abi{
		name: "the standard", world: 0x101, errorsReturn: 0x143,
		byte: 0x247, float32: 0x210, float64: 0x214, int32: 0x250, int64: 0x258,
		sum: 0x21, min: 0x22, max: 0x23, threadFunneled: 1024,
	}
)

// openMPIABI reads Open MPI's handles, which are the addresses of symbols.
func openMPIABI(l dl.Library) abi {
	at := func(name string) uintptr { return l.Symbol("ompi_mpi_" + name) }
	return abi{
		name: "Open MPI's", world: at("comm_world"), errorsReturn: at("errors_return"),
		byte: at("byte"), float32: at("float"), float64: at("double"), int32: at("int32_t"), int64: at("int64_t"),
		sum: at("op_sum"), min: at("op_min"), max: at("op_max"), threadFunneled: 1,
	}
}

func abiOf(l dl.Library) abi {
	// A library with an interface of its own has this function too, and reports the version −1.
	var version func(major, minor *int32) int32
	var major, minor int32
	switch {
	case l.Bind(map[string]any{"MPI_Abi_get_version": &version}) == nil && version(&major, &minor) == 0 && major >= 1:
		return standardABI
	case l.Symbol("ompi_mpi_comm_world") != 0:
		return openMPIABI(l)
	}
	return mpichABI
}

// A library is a loaded MPI. Each function returns 0 or an error code.
type library struct {
	abi
	path string

	initThread    func(argc, argv uintptr, required int32, provided *int32) int32
	finalize      func() int32
	setErrhandler func(comm, handler uintptr) int32
	rank, size    func(comm uintptr, result *int32) int32
	errorString   func(code int32, text *byte, length *int32) int32
	test          func(request *uintptr, done *int32, status unsafe.Pointer) int32

	allReduce, reduceScatter func(send, receive *byte, count int32, datatype, op, comm uintptr, request *uintptr) int32
	broadcast                func(data *byte, count int32, datatype uintptr, root int32, comm uintptr, request *uintptr) int32
	allGather                func(send *byte, sendCount int32, sendType uintptr, receive *byte, count int32, datatype, comm uintptr, request *uintptr) int32
}

func (l *library) check(call string, code int32) error {
	if code == 0 {
		return nil
	}
	const longestText = 1024
	text, length := make([]byte, longestText), new(int32)
	l.errorString(code, &text[0], length)
	return fmt.Errorf("%s: %s", call, text[:min(max(*length, 0), longestText)])
}

// load opens the library that belongs to a launcher, or the one that TENON_MPI_LIBRARY names.
func load(launcherName string) (*library, error) {
	var last error
	for _, path := range candidates(launcherName) {
		handle, err := dl.Open(path)
		if err != nil {
			if last == nil || filepath.IsAbs(path) {
				last = err
			}
			continue
		}
		l := &library{abi: abiOf(handle), path: path}
		err = handle.Bind(map[string]any{
			"MPI_Init_thread": &l.initThread, "MPI_Finalize": &l.finalize, "MPI_Comm_set_errhandler": &l.setErrhandler,
			"MPI_Comm_rank": &l.rank, "MPI_Comm_size": &l.size, "MPI_Error_string": &l.errorString, "MPI_Test": &l.test,
			"MPI_Iallreduce": &l.allReduce, "MPI_Ireduce_scatter_block": &l.reduceScatter, "MPI_Ibcast": &l.broadcast, "MPI_Iallgather": &l.allGather,
		})
		if err != nil {
			return nil, fmt.Errorf("%s is not a library of MPI 3 or later: %w", path, err)
		}
		return l, nil
	}
	return nil, errors.Join(errors.New("MPI's library cannot be loaded; give its path in TENON_MPI_LIBRARY"), last)
}

// candidates lists the files to try: those beside the launcher's program, and then those that the system's loader finds.
func candidates(launcherName string) (paths []string) {
	if path := os.Getenv("TENON_MPI_LIBRARY"); path != "" {
		return []string{path}
	}
	openMPI, mpich := []string{"libmpi.so.40"}, []string{"libmpi.so.12", "libmpich.so.12", "libmpi_cray.so.12"}
	files := slices.Concat(openMPI, mpich)
	switch {
	case launcherName == launcher.OpenMPI:
		files = openMPI
	case launcherName == launcher.MPICH:
		files = mpich
	case os.Getenv("PMIX_RANK") == "": // Under srun, PMI-2 is what MPICH speaks, and PMIx what Open MPI does.
		files = slices.Concat(mpich, openMPI)
	}
	files = append(files, "libmpi_abi.so.1")
	if prefix := launcherPrefix(); prefix != "" {
		for _, folder := range []string{"lib", "lib64", "lib/release"} {
			for _, file := range files {
				if path := filepath.Join(prefix, folder, file); exists(path) {
					paths = append(paths, path)
				}
			}
		}
	}
	return append(paths, files...)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// launcherPrefix returns the installation of the nearest of this process's ancestors that is part of an MPI launcher, or "".
func launcherPrefix() string {
	programs := []string{"hydra_pmi_proxy", "mpiexec", "mpirun", "orted", "orterun", "prte", "prted", "prterun"}
	for pid := fmt.Sprint(os.Getppid()); pid != "0"; {
		program, _ := os.Readlink("/proc/" + pid + "/exe")
		if slices.Contains(programs, filepath.Base(program)) {
			return filepath.Dir(filepath.Dir(program))
		}
		status, _ := os.ReadFile("/proc/" + pid + "/status")
		_, rest, found := strings.Cut(string(status), "\nPPid:\t")
		if !found {
			break
		}
		pid, _, _ = strings.Cut(rest, "\n")
	}
	return ""
}
