// Package launcher reads a process's place in a job from the variables that its launcher has set.
package launcher

import (
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
)

// The names of the launchers.
const (
	Torchrun = "torchrun" // or whatever else sets RANK and WORLD_SIZE
	OpenMPI  = "Open MPI"
	MPICH    = "MPICH"
	Slurm    = "Slurm"
)

// MostRanks keeps a mistaken size from exhausting memory.
const MostRanks = 1 << 16

// A Place is what a launcher says of one process.
type Place struct {
	Launcher              string // or "" if there is none
	Rank, Size, LocalRank int
	HasMPI                bool // whether MPI can start under this launcher

	// Address is MASTER_ADDR and MASTER_PORT, or "" if they are not both set.
	Address string
	// HasStore says that torchrun's key-value store listens at Address.
	HasStore bool
	// Job is the same for all ranks, and tells them from those of other jobs where the launcher allows.
	Job string
}

// A Getenv looks up a variable, as os.Getenv does.
type Getenv func(name string) string

// Read returns the place that the innermost launcher gives. With no launcher it is rank 0 of 1.
func Read(env Getenv) (Place, error) {
	p, err := readInnermost(env)
	if err != nil || p.Launcher != Torchrun && p.Launcher != Slurm || p.Size == 1 {
		return p, err
	}
	p.Job = env("TORCHELASTIC_RUN_ID")
	if p.Launcher == Slurm {
		p.Job = env("SLURM_JOB_ID") + "." + env("SLURM_STEP_ID")
	}
	p.HasStore = p.Launcher == Torchrun && env("TORCHELASTIC_USE_AGENT_STORE") == "True"
	if host := strings.Trim(env("MASTER_ADDR"), "[] \r"); host != "" && env("MASTER_PORT") != "" {
		port, err := number(env, "MASTER_PORT", 1, 65535)
		p.Address = net.JoinHostPort(host, strconv.Itoa(port))
		return p, err
	}
	return p, nil
}

func readInnermost(env Getenv) (Place, error) {
	if env("TORCHELASTIC_RUN_ID") != "" { // Other launchers start torchrun, and never the other way round.
		return readPlace(env, Torchrun, "RANK", "WORLD_SIZE", "LOCAL_RANK")
	}
	p, err := readCluster(env)
	switch {
	case err != nil:
		return p, err
	case env("RANK") == "" && (p.Launcher != "" || env("SLURM_JOB_ID") != "" || env("WORLD_SIZE") == "" || env("WORLD_SIZE") == "1"):
		return p, nil // Scripts often export WORLD_SIZE for every rank.
	}
	generic, err := readPlace(env, Torchrun, "RANK", "WORLD_SIZE", "LOCAL_RANK")
	if err != nil || p.Size == 1 {
		return generic, err
	}
	return p, needSame(p, generic, "RANK and WORLD_SIZE")
}

// readCluster reads the variables of MPI's launchers and Slurm's. Inside a Slurm job, mpirun's take precedence.
func readCluster(env Getenv) (p Place, err error) {
	inSlurm, underSrun := env("SLURM_PROCID") != "", isSlurmTask(env)
	switch {
	case env("OMPI_COMM_WORLD_RANK") != "" || env("OMPI_COMM_WORLD_SIZE") != "":
		p, err = readPlace(env, OpenMPI, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK")
		if err == nil && env("PMI_RANK") != "" && !inSlurm {
			other, err := readPlace(env, MPICH, "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID")
			if err == nil {
				err = needSame(p, other, "PMI_RANK and PMI_SIZE")
			}
			if err != nil {
				return p, err
			}
		}
		p.HasMPI = true
	case (env("PMI_RANK") != "" || env("PMI_SIZE") != "") && (!underSrun || env("MPI_LOCALRANKID") != ""):
		p, err = readPlace(env, MPICH, "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID")
		p.HasMPI = true
	case underSrun:
		size := "SLURM_STEP_NUM_TASKS"
		if env(size) == "" {
			size = "SLURM_NTASKS"
		}
		p, err = readPlace(env, Slurm, "SLURM_PROCID", size, "SLURM_LOCALID")
		p.HasMPI = env("PMI_RANK") != "" || env("PMIX_RANK") != ""
	case env("PMIX_RANK") != "":
		err = errors.New("PMIX_RANK is set, but the launcher is not one that gives the number of ranks: use mpirun, mpiexec, srun or torchrun")
	default:
		p = Place{Size: 1}
	}
	return p, err
}

// isSlurmTask reports whether srun started the process. A batch script, and the shell of salloc,
// see the variables of the job's first task too, but are in no step of their own.
func isSlurmTask(env Getenv) bool {
	const firstSpecialStep = 0xfffffff0
	if env("SLURM_PROCID") != "0" || env("SLURM_JOB_ID") == "" {
		return env("SLURM_PROCID") != ""
	}
	step, err := strconv.ParseUint(env("SLURM_STEP_ID"), 10, 32)
	return err == nil && step < firstSpecialStep
}

// readPlace takes the rank for the local rank if that is not set.
func readPlace(env Getenv, launcher, rank, size, localRank string) (p Place, err error) {
	p.Launcher = launcher
	if p.Size, err = number(env, size, 1, MostRanks); err != nil {
		return p, err
	}
	if p.Rank, err = number(env, rank, 0, p.Size-1); err != nil {
		return p, fmt.Errorf("%w, as %s is %d", err, size, p.Size)
	}
	if p.LocalRank = p.Rank; env(localRank) != "" {
		p.LocalRank, err = number(env, localRank, 0, p.Size-1)
	}
	return p, err
}

func number(env Getenv, name string, least, most int) (int, error) {
	text := env(name)
	n, err := strconv.Atoi(strings.TrimSpace(text))
	switch {
	case text == "":
		return 0, fmt.Errorf("%s is not set, and must be from %d to %d", name, least, most)
	case err != nil || n < least || n > most:
		return 0, fmt.Errorf("%s is %q, and must be a number from %d to %d", name, text, least, most)
	}
	return n, nil
}

func needSame(p, other Place, variables string) error {
	if p.Rank == other.Rank && p.Size == other.Size {
		return nil
	}
	return fmt.Errorf("%s says that this is rank %d of %d, but %s say %d of %d; unset them", p.Launcher, p.Rank, p.Size, variables, other.Rank, other.Size)
}
