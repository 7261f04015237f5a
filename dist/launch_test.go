package dist_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tenon/tenon/dist"
	"github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/internal/dist/disttest"
)

// The tests here start this binary again as the ranks of a job, in which only TestRank runs. It runs the job's scenario.

const folderVariable, deviceVariable, scenarioVariable = "TENON_TEST_FOLDER", "TENON_TEST_DEVICE", "TENON_TEST_SCENARIO"

// sharedPath returns a path that is the same on all ranks.
func sharedPath(name string) string { return filepath.Join(os.Getenv(folderVariable), name) }

// together has the scenarios after which the ranks can go on, so that one job runs them all.
var together = []struct {
	name string
	run  func(*testing.T, *dist.World)
}{
	{"collectives", testCollectives}, {"large", testLargeTensors}, {"misuse", testMisuse}, {"signals", testSignals},
	{"match", testMatchesOneProcess}, {"half", testHalfGradients}, {"state", testStatisticsAndSeeds}, {"custom", testCustomOptimizer},
	{"checkpoint", testCheckpoints}, {"layouts", testShardedLayouts}, {"old", testOldCheckpoints}, {"model", testOtherModel}, {"skip", testErrorOnOneRank},
}

func TestRank(t *testing.T) {
	scenario := os.Getenv(scenarioVariable)
	if scenario == "" {
		t.Skip("other tests start this one as a rank")
	}
	options := dist.Options{Device: os.Getenv(deviceVariable), Timeout: time.Minute}
	if scenario == "hang" || scenario == "die" {
		options.Timeout = shortTimeout(t, options.Device)
	}
	w, err := dist.Init(t.Context(), options)
	if err != nil {
		t.Fatal(err)
	}
	fmt.Printf("rank %d of %d uses %s on %s\n", w.Rank(), w.Size(), w.Backend(), w.Device().Description())
	if run := failures[scenario]; run != nil {
		run(t, w)
		_ = w.Close()
	} else {
		runTogether(t, w)
	}
	if !t.Failed() {
		fmt.Printf("rank %d passed\n", w.Rank())
	}
}

func runTogether(t *testing.T, w *dist.World) {
	for _, scenario := range together {
		t.Run(scenario.name, func(t *testing.T) { scenario.run(t, w) })
	}
	t.Run("close", func(t *testing.T) {
		if err := w.Close(); err != nil {
			t.Error(err)
		}
	})
}

// launch runs a scenario, and checks that the ranks passed. Where the job is meant to end badly, only rank 0 counts.
func launch(t *testing.T, launcher disttest.Launcher, device, scenario string, ranks int, env ...string) string {
	t.Helper()
	env = append(env, folderVariable+"="+t.TempDir(), deviceVariable+"="+device, scenarioVariable+"="+scenario)
	output, err := launcher(t, ranks, env, "-test.run", "^TestRank$", "-test.v")
	if scenario == "hang" || scenario == "die" {
		ranks, err = 1, nil
	}
	for rank := range ranks {
		if err != nil || !strings.Contains(output, fmt.Sprintf("rank %d passed", rank)) {
			t.Fatalf("rank %d did not pass (%v):\n%s", rank, err, output)
		}
	}
	t.Log(output)
	return output
}

func TestAlone(t *testing.T) {
	for _, device := range []string{"cpu", "cuda"} {
		t.Run(device, func(t *testing.T) {
			devicetest.Open(t, device)
			t.Setenv(folderVariable, t.TempDir())
			t.Setenv("TENON_MPI_LIBRARY", "/no/such/library")
			w, err := dist.Init(t.Context(), dist.Options{Device: device})
			if err != nil {
				t.Fatal(err)
			}
			if w.Rank() != 0 || w.Size() != 1 || w.Backend() != "none" {
				t.Errorf("got rank %d of %d with %s", w.Rank(), w.Size(), w.Backend())
			}
			runTogether(t, w)
			if maps, _ := os.ReadFile("/proc/self/maps"); strings.Contains(string(maps), "libmpi") || strings.Contains(string(maps), "libnccl") {
				t.Error("a world of one has loaded MPI or NCCL")
			}
		})
	}
}

func TestOnMPI(t *testing.T) {
	for i, program := range disttest.MPIRuns(t) {
		mpirun := disttest.MPIRun(program)
		t.Run(fmt.Sprint(i, "/two"), func(t *testing.T) { launch(t, mpirun, "cpu", "together", 2) })
		t.Run(fmt.Sprint(i, "/three"), func(t *testing.T) {
			var env []string
			target, _ := filepath.EvalSymlinks(program)
			if standard := filepath.Join(target, "../../lib/libmpi_abi.so.1"); exists(standard) {
				env = []string{"TENON_MPI_LIBRARY=" + standard}
			}
			if output := launch(t, mpirun, "cpu", "together", 3, env...); env != nil && !strings.Contains(output, "the standard binary interface") {
				t.Errorf("the standard interface was not used:\n%s", output)
			}
		})
	}
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func TestFailuresOnMPI(t *testing.T) {
	mpirun := disttest.MPIRun(disttest.MPIRuns(t)[0])
	for scenario := range failures {
		if scenario != "die" { // mpirun itself ends the other ranks then.
			t.Run(scenario, func(t *testing.T) {
				t.Parallel()
				launch(t, mpirun, "cpu", scenario, 2)
			})
		}
	}
}

func TestOnNCCL(t *testing.T) {
	devicetest.Open(t, "cuda")
	jobs := map[string]func(*testing.T){
		"srun":     func(t *testing.T) { launch(t, disttest.Srun, "cuda", "together", 2) },
		"one":      func(t *testing.T) { launch(t, disttest.Srun, "cuda", "together", 1) },
		"mpirun":   func(t *testing.T) { launch(t, disttest.MPIRun(disttest.MPIRuns(t)[0]), "auto", "shape", 2) },
		"torchrun": func(t *testing.T) { launch(t, disttest.Torchrun(t), "auto", "type", 2) },
	}
	for _, scenario := range []string{"reduction", "replay", "leave", "hang", "die", "cancel"} {
		jobs[scenario] = func(t *testing.T) { launch(t, disttest.Srun, "cuda", scenario, 2) }
	}
	for name, job := range jobs {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			job(t)
		})
	}
}
