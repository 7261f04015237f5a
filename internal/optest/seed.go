package optest

import (
	"os"
	"strconv"
)

// Seed returns the number in TENON_SEED, or 0. Every test with random cases draws them from it.
func Seed() uint64 {
	seed, _ := strconv.ParseUint(os.Getenv("TENON_SEED"), 10, 64)
	return seed
}
