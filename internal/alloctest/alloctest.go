// Package alloctest counts the Go objects that a function allocates.
package alloctest

import "testing"

// PerRun is the least of a few testing.AllocsPerRun. That counts for the whole process,
// so other goroutines, and pools that fill again after a collection, can only add to it.
func PerRun(runs int, f func()) float64 {
	least := testing.AllocsPerRun(runs, f)
	for tries := 0; least > 0 && tries < 5; tries++ {
		least = min(least, testing.AllocsPerRun(runs, f))
	}
	return least
}
