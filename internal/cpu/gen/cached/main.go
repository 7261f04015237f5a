// Command cached writes the assembly of package cached. Each kernel is written once, for any target.
package main

import (
	"fmt"

	"github.com/mmcloughlin/avo/build"

	"github.com/tenon/tenon/internal/cpu/gen/neon"
	"github.com/tenon/tenon/internal/cpu/gen/vec"
)

//go:generate go run . -out ../../cached/generated_amd64.s -stubs ../../cached/generated_amd64.go -pkg cached

func main() {
	vec.Begin("../../cached/args.go")
	writeKernels(x86{vec.Float32AVX512})
	writeKernels(x86{vec.Float32AVX2})
	build.Generate()
	f := new(neon.File)
	writeKernels(arm{f})
	f.Save("../../cached")
}

// A target is an instruction set. Registers are plain numbers: general ones from 1 to 12, and vectors
// from 0. Destinations come first.
type target interface {
	vectorBytes() int
	vectorRegisters() int
	kernel(name, argument string, body func())

	get(r int, field string)
	addField(r int, field string)
	set(r, number int)
	copyGeneral(to, from int)
	advance(r, number int)
	repeat(count int, body func())
	prefetch(r, offset int)

	load(v int, from address)
	// widen loads float16 values.
	widen(v int, from address)
	// loadTwice loads half a vector, and gives each value two neighbouring lanes.
	loadTwice(v, from int)
	broadcast(v int, from address)
	store(v int, to address)
	zero(v int)
	add(v, a, b int)
	sub(v, a, b int)
	mul(v, a, b int)
	// raise sets v to the larger of v and floor, and keeps a NaN in v.
	raise(v, floor int)
	// mulAdd adds a·b to v, and horner sets v to v·x + c.
	mulAdd(v, a, b int)
	horner(v, x, c int)
	// loadFactor loads one value, for mulAddFactor.
	loadFactor(v int, from address)
	mulAddFactor(v, a, factor int)
	move(v, from int)
	toExponent(v int)
	swapPairs(v, from int)
	// spreadMax gives every lane the largest of them.
	spreadMax(v, spare int)
	// foldTwo leaves in a the partial sums of a and of b. storeSums takes two such, and stores the four whole sums.
	foldTwo(a, b, spare int)
	storeSums(ab, cd, spare int, to address)
}

// An address is a general register, plus either an offset or, if index is not 0, another register.
type address struct{ base, offset, index int }

func at(base, offset int) address { return address{base: base, offset: offset} }

const (
	rowBytes  = 4 * 272 // 4 × the package's fixedRow
	cacheLine = 64
)

// An element is a type that the kernels read from the cache.
type element struct {
	name string
	size int
	load func(target, int, address)
}

func writeKernels(t target) {
	for _, e := range []element{{"Single", 4, target.load}, {"Half", 2, target.widen}} {
		for queries := 1; queries <= 4; queries++ {
			t.kernel(fmt.Sprint("score", queries, e.name), "scoring", func() { score(t, e, queries) })
			for _, vectors := range []int{4, 2, 1} {
				if queries*vectors < t.vectorRegisters() {
					t.kernel(fmt.Sprint("mix", queries, "x", vectors, e.name), "mixing", func() { mix(t, e, queries, vectors) })
				}
			}
		}
	}
	t.kernel("weighLanes", "weighing", func() { weigh(t, false) })
	t.kernel("weighRows", "weighing", func() { weigh(t, true) })
	t.kernel("fetchLines", "fetching", func() { fetchLines(t) })
	t.kernel("turnAdjacent", "turning", func() { turnAdjacent(t) })
}
