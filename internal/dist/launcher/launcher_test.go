package launcher

import (
	"strings"
	"testing"
)

func read(variables string) (Place, error) {
	env := map[string]string{}
	for pair := range strings.FieldsSeq(variables) {
		name, value, _ := strings.Cut(pair, "=")
		env[name] = value
	}
	return Read(func(name string) string { return env[name] })
}

const (
	torchrun = "TORCHELASTIC_RUN_ID=job TORCHELASTIC_USE_AGENT_STORE=True RANK=5 WORLD_SIZE=8 LOCAL_RANK=1 MASTER_ADDR=::1 MASTER_PORT=29500 "
	openMPI  = "OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_RANK=0 PMIX_RANK=2 "
	mpich    = "PMI_RANK=1 PMI_SIZE=3 MPI_LOCALRANKID=1 "
	batch    = "SLURM_JOB_ID=9 SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_NTASKS=16 "
	srun     = "SLURM_JOB_ID=9 SLURM_STEP_ID=2 SLURM_PROCID=3 SLURM_LOCALID=1 SLURM_NTASKS=16 SLURM_STEP_NUM_TASKS=6 "
)

func TestPlaces(t *testing.T) {
	alone := Place{Size: 1}
	underTorchrun := Place{Launcher: Torchrun, Rank: 5, Size: 8, LocalRank: 1, Address: "[::1]:29500", HasStore: true, Job: "job"}
	underOpenMPI := Place{Launcher: OpenMPI, Rank: 2, Size: 4, HasMPI: true}
	underMPICH := Place{Launcher: MPICH, Rank: 1, Size: 3, LocalRank: 1, HasMPI: true}
	for variables, want := range map[string]Place{
		"":                                  alone,
		"WORLD_SIZE=1 MASTER_PORT=x":        alone,
		batch:                               alone,
		batch + "WORLD_SIZE=16":             alone,
		batch + "SLURM_STEP_ID=4294967290":  alone,
		torchrun:                            underTorchrun,
		torchrun + srun + openMPI:           underTorchrun,
		openMPI:                             underOpenMPI,
		openMPI + srun + mpich:              underOpenMPI,
		openMPI + "RANK=2 WORLD_SIZE=4":     underOpenMPI,
		openMPI + "WORLD_SIZE=7":            underOpenMPI,
		mpich:                               underMPICH,
		mpich + srun:                        underMPICH,
		"RANK=1 WORLD_SIZE=2 MASTER_ADDR=a": {Launcher: Torchrun, Rank: 1, Size: 2, LocalRank: 1},
		batch + "RANK=0 WORLD_SIZE=1":       {Launcher: Torchrun, Size: 1},
		"SLURM_PROCID=0 SLURM_NTASKS=2":     {Launcher: Slurm, Size: 2, Job: "."},
		srun + "PMI_RANK=3 PMI_SIZE=6":      {Launcher: Slurm, Rank: 3, Size: 6, LocalRank: 1, HasMPI: true, Job: "9.2"},
		srun + "PMIX_RANK=3 MASTER_ADDR=a MASTER_PORT=1": {
			Launcher: Slurm, Rank: 3, Size: 6, LocalRank: 1, HasMPI: true, Job: "9.2", Address: "a:1",
		},
	} {
		if got, err := read(variables); err != nil || got != want {
			t.Errorf("%s: got %+v (%v), want %+v", variables, got, err, want)
		}
	}
}

func TestMalformedAndContradictoryVariables(t *testing.T) {
	for variables, want := range map[string]string{
		"RANK=1":                            "WORLD_SIZE is not set",
		"WORLD_SIZE=2":                      "RANK is not set",
		"RANK=2 WORLD_SIZE=2":               `RANK is "2", and must be a number from 0 to 1`,
		"RANK=-1 WORLD_SIZE=2":              `RANK is "-1"`,
		"RANK=0 WORLD_SIZE=0":               `WORLD_SIZE is "0"`,
		"RANK=0 WORLD_SIZE=99999999999":     "from 1 to 65536",
		"RANK=0 WORLD_SIZE=two":             `WORLD_SIZE is "two"`,
		torchrun + "LOCAL_RANK=8":           "LOCAL_RANK",
		torchrun + "MASTER_PORT=65536":      "MASTER_PORT",
		"OMPI_COMM_WORLD_SIZE=2":            "OMPI_COMM_WORLD_RANK is not set",
		"PMI_RANK=0":                        "PMI_SIZE is not set",
		"PMIX_RANK=0":                       "number of ranks",
		"SLURM_PROCID=1":                    "SLURM_NTASKS is not set",
		openMPI + mpich:                     "PMI_RANK and PMI_SIZE say 1 of 3",
		openMPI + "RANK=0 WORLD_SIZE=1":     "Open MPI says that this is rank 2 of 4",
		srun + "RANK=0 WORLD_SIZE=6":        "Slurm says that this is rank 3 of 6",
		srun + "SLURM_STEP_NUM_TASKS=2(x3)": "SLURM_STEP_NUM_TASKS",
	} {
		if _, err := read(variables); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got the error %v, want one with %q", variables, err, want)
		}
	}
}
