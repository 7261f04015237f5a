package amx

import (
	"math"

	"github.com/tenon/tenon/internal/op"
)

// An axis is a length cut into nearly equal parts, at multiples of a unit.
type axis struct{ length, unit, units, parts int }

func cutAxis(length, unit, parts int) axis {
	units := op.CeilDiv(length, unit)
	return axis{length, unit, units, min(max(parts, 1), units)}
}

func (a *axis) part(i int) (start, length int) {
	start = i * a.units / a.parts * a.unit
	return start, min((i+1)*a.units/a.parts*a.unit, a.length) - start
}

func (a *axis) longest() int { return min(op.CeilDiv(a.units, a.parts)*a.unit, a.length) }

// A blocking says how a product is cut up.
type blocking struct {
	rows, columns, slices axis // The slices cut K.
	down                  bool // A is held, and B passes.
	// A slice has up to so many steps, of perStep elements. A slab, and a pass over it, have at most so many of them.
	steps, perStep, slabSteps, passSteps int
	threads                              int // 1, or all of the machine's
}

// Cores with AMX have 48 KiB of L1 cache, for a pair of strips of one pass, and 2 MiB of L2.
const (
	mostPassSteps = 18
	mostHeldBytes = 1 << 20 // with the cell's sums, if they have to last for several slabs
	mostHeldLines = 512
)

func (b *blocking) heldLines() int {
	if b.down {
		return b.rows.longest()
	}
	return b.columns.longest()
}

// bandLines is wider for columns, so that a band of bytes still fills the cache lines that it writes.
func (b *blocking) bandLines() int {
	if b.down {
		return 4 * Side
	}
	return 2 * Side
}

// evenPart is the size of the parts when n is cut at multiples of a unit, as evenly as can be, into the fewest of at most most.
func evenPart(n, most, unit int) int {
	return min(op.RoundUp(op.CeilDiv(n, op.CeilDiv(n, most-most%unit)), unit), n)
}

// fit chooses the slabs and the passes, and reports whether a cell fits the caches.
func (b *blocking) fit(stepUnit int) bool {
	room, stepBytes := mostHeldBytes, op.RoundUp(b.heldLines(), Side)*StepBytes
	if b.steps*stepBytes > room {
		room -= b.rows.longest() * b.columns.longest() * wordBytes
	}
	if b.heldLines() > mostHeldLines || room < min(b.steps, 16)*stepBytes {
		return false
	}
	b.slabSteps = evenPart(b.steps, max(room/stepBytes, stepUnit), stepUnit)
	b.passSteps = evenPart(b.slabSteps, mostPassSteps, stepUnit)
	return true
}

// chooseBlocking returns the blocking that should end soonest.
func (x *Product) chooseBlocking(threads int) blocking {
	b := blocking{perStep: StepBytes / x.Type.Size()}
	var best blocking
	least, allRows, allColumns := math.Inf(1), cuts(x.M, Side, threads), cuts(x.N, max(x.ColumnUnit, 2*Side), threads)
	for _, b.slices = range x.slicings(threads) {
		b.steps = op.CeilDiv(b.slices.longest(), b.perStep)
		for i := range len(allColumns) * len(allRows) * 2 {
			if b.columns, b.rows, b.down = allColumns[i/2/len(allRows)], allRows[i/2%len(allRows)], i%2 == 1; !b.fit(max(x.StepUnit, 1)) {
				continue
			}
			for _, b.threads = range [...]int{1, threads} {
				if cycles := x.cycles(&b); cycles < 0.99*least {
					best, least = b, cycles
				}
			}
		}
	}
	return best
}

// slicings lists the ways to cut K. A long sum of floats must be cut, and a small result may be, so that all threads have work.
func (x *Product) slicings(threads int) []axis {
	const unit, mostSums = 256, 1 << 20 // The unit is a multiple of every StepUnit.
	if !x.Type.IsFloat() {
		return []axis{cutAxis(x.K, unit, 1)}
	}
	fewest := op.CeilDiv(x.K, mostFloatTerms)
	all := []axis{cutAxis(x.K, unit, fewest)}
	for share := threads; share > 1 && x.Batches*x.M*x.N <= mostSums; share /= 2 {
		if parts := op.RoundUp(fewest, share); x.K >= 2*unit*parts {
			all = append(all, cutAxis(x.K, unit, parts))
		}
	}
	return all
}

// cuts lists the ways to cut an axis that are worth trying: into a few parts for each thread, and into parts of each size that a cache holds.
func cuts(length, unit, threads int) (all []axis) {
	add := func(parts int) {
		if a := cutAxis(length, unit, parts); len(all) == 0 || a.longest() < all[len(all)-1].longest() {
			all = append(all, a)
		}
	}
	for parts := 1; parts <= 2*threads; parts++ {
		add(parts)
	}
	for lines := mostHeldLines; lines >= 2*Side; lines -= 2 * Side {
		add(op.CeilDiv(length, lines))
		add(op.RoundUp(op.CeilDiv(length, lines), threads))
	}
	return all
}

// cycles estimates the time that a blocking takes.
func (x *Product) cycles(b *blocking) float64 {
	const (
		multiplying = 20  // two tiles
		loneStrip   = 8   // more for each of its tiles, as no load is shared
		storing     = 60  // a tile of sums, after each pass
		fetching    = 210 // a tile from beyond the L2 cache
		writing     = 14  // a cache line of results
		starting    = 400 // a pass
		sharing     = 4000
	)
	rows, columns := op.CeilDiv(b.rows.longest(), Side), op.CeilDiv(b.columns.longest(), Side)
	held, passing, heldCycles, passingCycles := columns, rows, x.B.Cycles(), x.A.Cycles()
	if b.down {
		held, passing, heldCycles, passingCycles = passing, held, passingCycles, heldCycles
	}
	passes := float64(op.CeilDiv(b.steps, b.passSteps))
	steps, tiles := float64(b.steps), float64(rows)*float64(columns)
	work := steps*(tiles*multiplying+float64(rows%2*columns+columns%2*rows)*loneStrip) + passes*tiles*storing
	// The passing operand is fetched during the work, but for its first band.
	ahead := steps * float64(max(passing-b.bandLines()/Side, 0)) * fetching
	cell := max(work, ahead) + min(work, ahead)/3 + steps*float64(min(passing, b.bandLines()/Side))*fetching
	cell += steps*float64(held*(heldCycles+fetching)+passing*passingCycles) + passes*float64(op.CeilDiv(passing, 2))*starting
	rowBytes := b.columns.longest() * x.ResultSize
	if b.columns.parts > 1 && rowBytes%StepBytes != 0 { // Two workers then write one cache line.
		rowBytes += 4 * StepBytes
	}
	cell += float64(b.rows.longest()) * float64(op.CeilDiv(rowBytes, StepBytes)) * writing
	total := float64(op.CeilDiv(x.Batches*b.slices.parts*b.rows.parts*b.columns.parts, b.threads)) * cell
	if b.slices.parts > 1 {
		total += sharing + float64(op.CeilDiv(x.Batches*op.CeilDiv(x.M, Side), b.threads)*op.CeilDiv(x.N, Side)*b.slices.parts)*fetching
	}
	if b.threads > 1 {
		total += sharing + cell/2 // Threads run at unequal speeds, so the last cell is partly done alone.
	}
	return total
}
