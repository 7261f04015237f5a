package dist

import (
	"math/big"
	"unsafe"

	"golang.org/x/sys/unix"
)

// affinity returns a bit for each processor that the process may run on.
func affinity() *big.Int {
	var set unix.CPUSet
	if unix.SchedGetaffinity(0, &set) != nil {
		return allProcessors()
	}
	allowed := new(big.Int)
	for processor := range 8 * int(unsafe.Sizeof(set)) {
		if set.IsSet(processor) {
			allowed.SetBit(allowed, processor, 1)
		}
	}
	return allowed
}
