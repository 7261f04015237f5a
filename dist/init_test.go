package dist

import (
	"math/big"
	"slices"
	"strings"
	"testing"

	"github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/internal/dist/launcher"
)

func TestInitSaysWhatIsWrong(t *testing.T) {
	for variables, phrase := range map[string]string{
		"RANK=0 WORLD_SIZE=2 MASTER_ADDR=127.0.0.1 MASTER_PORT=1": "torchrun started 2 ranks on the CPU, and those communicate through MPI",
		"SLURM_PROCID=1 SLURM_NTASKS=2":                           "srun --mpi=pmix",
		"RANK=2 WORLD_SIZE=2":                                     "RANK is",
		"TENON_DIST_TIMEOUT=30":                                   "with a unit",
		"PMI_RANK=0 PMI_SIZE=2 TENON_MPI_LIBRARY=/no/such/file":   "TENON_MPI_LIBRARY",
	} {
		t.Run(phrase, func(t *testing.T) {
			for pair := range strings.FieldsSeq(variables) {
				name, value, _ := strings.Cut(pair, "=")
				t.Setenv(name, value)
			}
			_, err := Init(t.Context(), Options{Device: "cpu"})
			devicetest.Mentions(t, err, phrase)
		})
	}
	_, err := Init(t.Context(), Options{Device: "tpu"})
	devicetest.Mentions(t, err, `no device is called "tpu"`)
	devicetest.Mentions(t, checkMembers([]member{{GPU: "a"}, {}}), "only one has a GPU")
	devicetest.Mentions(t, checkMembers([]member{{}, {Error: "no NCCL"}}), "rank 1: no NCCL")
}

func TestRanksDivideTheirHostsProcessors(t *testing.T) {
	rank := func(host string, allowed int64, threads, quota int) member {
		return member{Host: host, processors: processors{big.NewInt(allowed), threads, quota}}
	}
	const none = 4096
	for name, c := range map[string]struct {
		members []member
		want    int
	}{
		"unbound":        {[]member{rank("a", 0xff, 8, none), rank("a", 0xff, 8, none)}, 4},
		"bound":          {[]member{rank("a", 0x0f, 4, none), rank("a", 0xf0, 4, none)}, 4},
		"by socket":      {[]member{rank("a", 0x0f, 4, none), rank("a", 0xf0, 4, none), rank("a", 0x0f, 4, none)}, 2},
		"two hosts":      {[]member{rank("a", 0xff, 8, none), rank("b", 0xff, 8, none)}, 8},
		"quota":          {[]member{rank("a", 0x0f, 4, 4), rank("a", 0xf0, 4, 4)}, 2},
		"GOMAXPROCS":     {[]member{rank("a", 0xff, 3, none), rank("a", 0xff, 3, none)}, 3},
		"oversubscribed": {[]member{rank("a", 1, 1, none), rank("a", 1, 1, none)}, 1},
	} {
		if got := threadsFor(c.members); got != c.want {
			t.Errorf("%s: got %d threads, want %d", name, got, c.want)
		}
	}
}

func TestSamplerDealsOutTheSameBatchesToAnyNumberOfRanks(t *testing.T) {
	const items, batchSize = 23, 7
	epoch := func(rank, size, number int, options SamplerOptions) []Share {
		sampler, err := NewSampler(&World{place: launcher.Place{Rank: rank, Size: size}}, items, batchSize, options)
		if err != nil {
			t.Fatal(err)
		}
		return sampler.Epoch(number)
	}
	whole := epoch(0, 1, 3, SamplerOptions{Seed: 5})
	var all []int
	for i, batch := range whole {
		all = append(all, batch.Indices...)
		for size := 1; size <= 8; size++ {
			var dealt []int
			for rank := range size {
				share := epoch(rank, size, 3, SamplerOptions{Seed: 5})[i]
				if want := float64(len(share.Indices)*size) / float64(len(batch.Indices)); share.Weight == want {
					dealt = append(dealt, share.Indices...)
				} else if share.Weight != 0 || len(share.Indices) != 1 {
					t.Errorf("rank %d of %d has %+v", rank, size, share)
				}
			}
			if !slices.Equal(dealt, batch.Indices) {
				t.Errorf("%d ranks have %v of the batch %v", size, dealt, batch.Indices)
			}
		}
	}
	if slices.IsSorted(all) || len(all) != items || len(slices.Compact(slices.Sorted(slices.Values(all)))) != items {
		t.Errorf("an epoch has the items %v", all)
	}
	if slices.Equal(whole[0].Indices, epoch(0, 1, 4, SamplerOptions{Seed: 5})[0].Indices) {
		t.Error("two epochs begin alike")
	}
	if got := epoch(1, 2, 0, SamplerOptions{InOrder: true, DropLast: true}); len(got) != 3 || !slices.Equal(got[2].Indices, []int{18, 19, 20}) {
		t.Errorf("in order and without the last batch, got %v", got)
	}
	_, err := NewSampler(&World{}, 3, 4, SamplerOptions{DropLast: true})
	devicetest.Mentions(t, err, "no batch")
}
