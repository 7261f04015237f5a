package dist

import (
	"math/big"
	"runtime"

	"github.com/tenon/tenon/internal/cpu/host"
)

// processors is what a rank may use of its host.
type processors struct {
	Allowed *big.Int // a bit for each processor in its affinity
	Threads int      // that it would take if it were alone
	Quota   int      // of its container, in processors
}

func ownProcessors() processors {
	return processors{Allowed: affinity(), Threads: host.DefaultThreads(), Quota: host.Quota()}
}

// allProcessors is the affinity of a process that the system does not restrict.
func allProcessors() *big.Int {
	one := big.NewInt(1)
	return new(big.Int).Sub(new(big.Int).Lsh(one, uint(runtime.NumCPU())), one)
}

// threadsFor returns how many threads each rank takes on the CPU. Ranks on one host divide its quota, and those
// whose affinities overlap divide their processors. All take the least share: a step waits for the slowest
// rank anyway, and with equal threads their sums round alike, so that their weights stay identical.
func threadsFor(members []member) int {
	threads := members[0].Threads
	for _, m := range members {
		neighbours, rivals, count := 0, 0, 0
		for _, other := range members {
			if other.Host == m.Host {
				neighbours++
				rivals += new(big.Int).And(m.Allowed, other.Allowed).Sign()
			}
		}
		for bit := range m.Allowed.BitLen() {
			count += int(m.Allowed.Bit(bit))
		}
		threads = min(threads, m.Threads, count/max(rivals, 1), m.Quota/neighbours)
	}
	return max(threads, 1)
}
