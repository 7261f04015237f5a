// Package disttest starts a test's own binary as the ranks of a job on this host.
package disttest

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/tenon/tenon/internal/need"
)

// A Launcher runs ranks of the test's binary, with more variables and with arguments, and returns all that they print.
type Launcher func(t *testing.T, ranks int, env []string, args ...string) (output string, err error)

// environment lets Open MPI 4 and 5 run as root and with more ranks than cores, and keeps every library on this host.
var environment = []string{
	"OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
	"OMPI_MCA_rmaps_base_oversubscribe=1", "PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe",
	"OMPI_MCA_hwloc_base_binding_policy=none", "PRTE_MCA_hwloc_default_binding_policy=none",
	"OMPI_MCA_pml=ob1", "OMPI_MCA_btl=self,vader", "OMPI_MCA_oob_tcp_if_include=lo", "OMPI_MCA_odls_base_sigkill_timeout=0",
	"HYDRA_IFACE=lo", "UCX_TLS=self,sm", "FI_PROVIDER=tcp", "FI_TCP_IFACE=lo",
	"NCCL_SOCKET_IFNAME=lo", "NCCL_IB_DISABLE=1", "NCCL_RAS_ENABLE=0",
}

// patience is how long a job may take before it counts as hung.
const patience = 3 * time.Minute

func run(t *testing.T, env []string, program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = append(append(os.Environ(), environment...), env...)
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, 5*time.Second // A launcher then ends its ranks.
	output, err := cmd.CombinedOutput()
	return string(output), err
}

func self(t *testing.T) string {
	path, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

// MPIRuns returns the paths of the MPI launchers that TENON_MPIRUN lists, as PATH does, or else that of mpirun. It skips the test without one.
func MPIRuns(t *testing.T) []string {
	t.Helper()
	programs := filepath.SplitList(os.Getenv("TENON_MPIRUN"))
	if len(programs) == 0 {
		programs = []string{"mpirun"}
	}
	for i, program := range programs {
		var err error
		if programs[i], err = exec.LookPath(program); err != nil {
			need.Missing(t, need.MPI, err)
		}
	}
	return programs
}

// MPIRun returns a launcher that is one of MPIRuns.
func MPIRun(program string) Launcher {
	return func(t *testing.T, ranks int, env []string, args ...string) (string, error) {
		return run(t, env, program, append([]string{"-n", strconv.Itoa(ranks), self(t)}, args...)...)
	}
}

// Torchrun returns PyTorch's launcher, or skips the test.
func Torchrun(t *testing.T) Launcher {
	t.Helper()
	program, err := exec.LookPath("torchrun")
	if err != nil {
		need.Missing(t, need.Torchrun, err)
	}
	return func(t *testing.T, ranks int, env []string, args ...string) (string, error) {
		options := []string{"--no-python", "--nproc-per-node", strconv.Itoa(ranks), "--master-addr", "127.0.0.1", "--master-port", FreePort(t), self(t)}
		return run(t, env, program, append(options, args...)...)
	}
}

// Srun is a launcher that sets Slurm's variables. Unlike the others, it lets the ranks live on when one dies.
func Srun(t *testing.T, ranks int, env []string, args ...string) (output string, err error) {
	var group sync.WaitGroup
	var mu sync.Mutex
	program, port := self(t), FreePort(t)
	for rank := range ranks {
		group.Go(func() {
			place := []string{
				"SLURM_JOB_ID=7", "SLURM_STEP_ID=0", fmt.Sprint("SLURM_PROCID=", rank), fmt.Sprint("SLURM_LOCALID=", rank),
				fmt.Sprint("SLURM_NTASKS=", ranks), "MASTER_ADDR=127.0.0.1", "MASTER_PORT=" + port,
			}
			own, ownErr := run(t, append(place, env...), program, args...)
			mu.Lock()
			defer mu.Unlock()
			if output += own; ownErr != nil {
				err = ownErr
			}
		})
	}
	group.Wait()
	return output, err
}

// FreePort returns a port of the loopback address that nothing listens on.
func FreePort(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = listener.Close() }()
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
}

const mainVariable = "TENON_TEST_MAIN"

// Main is the TestMain of a command. In the ranks that Command starts, it runs the command's own main.
func Main(m *testing.M, main func()) {
	if os.Getenv(mainVariable) != "" {
		main()
		return
	}
	m.Run()
}

// Command runs a command whose TestMain is Main under the first of MPIRuns, and returns what it prints.
func Command(t *testing.T, ranks int, args ...string) string {
	t.Helper()
	output, err := MPIRun(MPIRuns(t)[0])(t, ranks, []string{mainVariable + "=1"}, args...)
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return output
}
