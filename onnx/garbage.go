package onnx

import (
	"runtime/debug"
	"runtime/metrics"
)

// goResidentBytes is the memory that Go's runtime holds and has not given back to the system.
func goResidentBytes() int {
	samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(samples)
	return int(samples[0].Value.Uint64() - samples[1].Value.Uint64())
}

// releaseGarbage gives back the copies of weights that a load's rewrites left in Go's heap. Runs allocate too little
// to start a collection soon. It leaves the collector alone unless the load has grown the program's memory by much.
func releaseGarbage(residentBefore int) {
	const leastBytes = 16 << 20
	if goResidentBytes()-residentBefore > max(leastBytes, residentBefore/2) {
		debug.FreeOSMemory()
	}
}
