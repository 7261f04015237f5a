package main

// fetchAhead prefetches enough for a step that reads so many bytes.
func fetchAhead(t target, ahead, bytes int) {
	for offset := 0; offset < bytes; offset += cacheLine {
		t.prefetch(ahead, offset)
	}
	t.addField(ahead, "aheadStep")
}

// score takes four keys at a time, so that their sums across the lanes share most of their steps.
// Where the registers are too few, the four go in two passes.
func score(t target, e element, queries int) {
	const query, along, steps, quads, scores, ahead, next, firstKey = 1, 2, 3, 4, 5, 6, 7, 8
	keys, keyBytes := 4, t.vectorBytes()/4*e.size
	if 5*queries >= t.vectorRegisters() {
		keys = 2
	}
	// With two passes, the second's sums take the places of those that the first has folded away.
	sum := func(key, q int) int { return []int{0, 1, 2, keys - 1}[key]*queries + q }
	spare := (keys/2 + 2) * queries
	t.get(next, "keys")
	t.get(scores, "scores")
	t.get(ahead, "ahead")
	t.get(quads, "quads")
	t.repeat(quads, func() {
		for first := 0; first < 4; first += keys {
			for key := range keys {
				t.copyGeneral(firstKey+key, next)
				t.addField(next, "keyRow")
				for q := range queries {
					t.zero(sum(first+key, q))
				}
			}
			t.get(query, "queries")
			t.set(along, 0)
			t.get(steps, "vectors")
			t.repeat(steps, func() {
				outer(keys, queries, spare,
					func(v, key int) { e.load(t, v, address{base: firstKey + key, index: along}) },
					func(v, q int) { t.load(v, at(query, q*rowBytes)) },
					func(key, q, k, x int) { t.mulAdd(sum(first+key, q), k, x) })
				if first == 0 {
					fetchAhead(t, ahead, 4*keyBytes)
				}
				t.advance(along, keyBytes)
				t.advance(query, t.vectorBytes())
			})
			for key := first; key < first+keys; key += 2 {
				for q := range queries {
					t.foldTwo(sum(key, q), sum(key+1, q), spare)
				}
			}
		}
		for q := range queries {
			t.storeSums(sum(0, q), sum(2, q), spare, at(scores, q*rowBytes))
		}
		t.advance(scores, 16)
	})
}

// outer multiplies each of m values by each of n. It keeps the fewer in the registers after spare, and passes the others through spare.
func outer(m, n, spare int, loadFirst, loadSecond func(v, i int), multiply func(i, j, first, second int)) {
	if m > n {
		outer(n, m, spare, loadSecond, loadFirst, func(j, i, second, first int) { multiply(i, j, first, second) })
		return
	}
	for i := range m {
		loadFirst(spare+1+i, i)
	}
	for j := range n {
		loadSecond(spare, j)
		for i := range m {
			multiply(i, j, spare+1+i, spare)
		}
	}
}

func mix(t target, e element, queries, vectors int) {
	const weights, values, ahead, keys, sums, keep = 1, 2, 3, 4, 5, 6
	valueBytes, spare := t.vectorBytes()/4*e.size, queries*vectors
	for v := range spare {
		t.zero(v)
	}
	t.get(weights, "weights")
	t.get(values, "values")
	t.get(ahead, "ahead")
	t.get(keys, "keys")
	t.repeat(keys, func() {
		outer(vectors, queries, spare,
			func(v, i int) { e.load(t, v, at(values, i*valueBytes)) },
			func(v, q int) { t.loadFactor(v, at(weights, q*rowBytes)) },
			func(i, q, value, weight int) { t.mulAddFactor(q*vectors+i, value, weight) })
		fetchAhead(t, ahead, vectors*valueBytes)
		t.advance(weights, 4)
		t.addField(values, "valueRow")
	})
	t.get(sums, "sums")
	t.get(keep, "keep")
	for q := range queries {
		t.load(spare, at(keep, q*t.vectorBytes()))
		for i := range vectors {
			t.load(spare+1, at(sums, i*t.vectorBytes()))
			t.mulAdd(q*vectors+i, spare+1, spare)
			t.store(q*vectors+i, at(sums, i*t.vectorBytes()))
		}
		t.addField(sums, "sumRow")
	}
}

// powersOfTwo replaces each x in the vectors 0 to count−1, which is at most 0, by 2 to the power x. It uses the vectors
// up to 12. Their steps alternate, as each is a long chain. The constants are those of the package's powerConstants.
func powersOfTwo(t target, count, constants int) {
	const fraction, rounded, constant = 4, 8, 12
	each := func(index int, step func(x int)) {
		t.broadcast(constant, at(constants, 4*index))
		for x := range count {
			step(x)
		}
	}
	each(0, func(x int) { t.raise(x, constant) })
	each(1, func(x int) {
		t.add(rounded+x, x, constant)
		t.sub(fraction+x, rounded+x, constant)
		t.sub(fraction+x, x, fraction+x)
		t.toExponent(rounded + x)
	})
	each(2, func(x int) { t.move(x, constant) })
	for index := 3; index < 8; index++ {
		each(index, func(x int) { t.horner(x, fraction+x, constant) })
	}
	for x := range count {
		t.mul(x, x, rounded+x)
	}
}

// weigh gives each lane a peak of its own, or, if across is set, all the lanes of a column one.
func weigh(t target, across bool) {
	const column, columns, from, to, quads, peaks, totals, shrinks, constants = 1, 2, 3, 4, 5, 6, 7, 8, 9
	const peak, total = 13, 14
	eachQuad := func(body func()) {
		t.copyGeneral(from, column)
		t.get(quads, "quads")
		t.repeat(quads, func() {
			for x := range 4 {
				t.load(x, at(from, 0))
				t.addField(from, "rowStep")
			}
			body()
		})
	}
	for r, field := range []string{column: "scores", columns: "columns", peaks: "peaks", totals: "totals", shrinks: "shrinks", constants: "constants"} {
		if field != "" {
			t.get(r, field)
		}
	}
	t.repeat(columns, func() {
		t.load(peak, at(peaks, 0))
		eachQuad(func() {
			t.raise(0, 1)
			t.raise(2, 3)
			t.raise(0, 2)
			t.raise(peak, 0)
		})
		if across {
			t.spreadMax(peak, 0)
		}
		t.zero(total)
		t.copyGeneral(to, column)
		eachQuad(func() {
			for x := range 4 {
				t.sub(x, x, peak)
			}
			powersOfTwo(t, 4, constants)
			for x := range 4 {
				t.store(x, at(to, 0))
				t.addField(to, "rowStep")
				t.add(total, total, x)
			}
		})
		t.load(0, at(peaks, 0))
		t.store(peak, at(peaks, 0))
		t.sub(0, 0, peak)
		powersOfTwo(t, 1, constants)
		t.store(0, at(shrinks, 0))
		t.load(1, at(totals, 0))
		t.mulAdd(total, 0, 1)
		t.store(total, at(totals, 0))
		for _, r := range []int{peaks, totals, shrinks} {
			t.advance(r, t.vectorBytes())
		}
		t.addField(column, "columnStep")
	})
}

func turnAdjacent(t target) {
	const features, cos, sin, vectors = 1, 2, 3, 4
	const signs, x, partner, c, s = 0, 1, 2, 3, 4
	t.get(features, "signs")
	t.load(signs, at(features, 0))
	t.get(features, "features")
	t.get(cos, "cos")
	t.get(sin, "sin")
	t.get(vectors, "vectors")
	t.repeat(vectors, func() {
		t.load(x, at(features, 0))
		t.loadTwice(c, cos)
		t.loadTwice(s, sin)
		t.swapPairs(partner, x)
		t.mul(s, s, signs)
		t.mul(x, x, c)
		t.mulAdd(x, partner, s)
		t.store(x, at(features, 0))
		t.advance(features, t.vectorBytes())
		t.advance(cos, t.vectorBytes()/2)
		t.advance(sin, t.vectorBytes()/2)
	})
}

func fetchLines(t target) {
	const line, lines = 1, 2
	t.get(line, "first")
	t.get(lines, "lines")
	t.repeat(lines, func() {
		t.prefetch(line, 0)
		t.advance(line, cacheLine)
	})
}
