package jit

import (
	"cmp"
	"slices"

	"github.com/tenon/tenon/internal/vector"
)

// A level says how often a value changes, and so in which loop it is computed.
type level uint8

const (
	perCall level = iota
	perRow
	perVector
	levels
)

// A location holds a vector.
type location struct {
	kind  locationKind
	index int    // of a register or a slot
	bits  uint64 // of each lane of a constant
}

type locationKind uint8

const (
	inRegister locationKind = iota
	inSlot                  // of the frame
	inConstants
)

const (
	// mostUnroll vectors at a time hide the latency of a chain of instructions.
	mostUnroll = 4
	// mostUnrolled instructions fit the cache of decoded ones.
	mostUnrolled = 600
)

// An allocation gives each value a location.
//
// Values that live within one level share temporaries, of which each unrolled
// copy of the innermost loop has its own set. A value that an inner level uses
// has a home of its own: a register if one is left over, and else memory.
type allocation struct {
	*Loop
	level []level
	// order lists the instructions of each level that the outputs need.
	order  [levels][]vector.Value
	unroll int
	slots  int

	temporary   map[vector.Value]int
	temporaries []location
	perCopy     int // temporaries of the innermost loop; the first ones hold the folds
	folds       []Output
	home        map[vector.Value]location
}

func allocate(l *Loop, registers int) *allocation {
	a := &allocation{Loop: l, temporary: map[vector.Value]int{}, home: map[vector.Value]location{}}
	for _, out := range l.Outputs {
		if out.Fold != nil {
			a.folds = append(a.folds, out)
		}
	}
	a.findLevels()
	lastUse, outerUses := a.findUses()
	var uses []int // of each temporary
	for at := range levels {
		count := a.shareTemporaries(a.order[at], lastUse, outerUses, &uses)
		a.perCopy = max(count, 1)
	}
	usual := slices.DeleteFunc(slices.Clone(a.order[perVector]), a.isRare)
	a.unroll = max(min(mostUnroll, registers/a.perCopy, mostUnrolled/(len(usual)+1)), 1)
	uses = append(uses, make([]int, max(a.unroll*a.perCopy-len(uses), 0))...)

	next := 0
	place := func() location {
		if next++; next <= registers {
			return location{kind: inRegister, index: next - 1}
		}
		a.slots++
		return location{kind: inSlot, index: a.slots - 1}
	}
	a.temporaries = make([]location, len(uses))
	for _, t := range busiestFirst(uses) {
		a.temporaries[t] = place()
	}
	for _, v := range busiestFirst(outerUses) {
		if in := l.Code[v]; outerUses[v] > 0 && in.Op == vector.Const && next >= registers {
			a.home[vector.Value(v)] = location{kind: inConstants, bits: in.Imm}
		} else if outerUses[v] > 0 {
			a.home[vector.Value(v)] = place()
		}
	}
	return a
}

func busiestFirst(uses []int) []int {
	order := make([]int, len(uses))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(i, j int) int { return cmp.Compare(uses[j], uses[i]) })
	return order
}

func (a *allocation) args(v vector.Value) []vector.Value {
	return a.Code[v].Args[:a.Code[v].Op.Arity()]
}

func (a *allocation) isRare(v vector.Value) bool {
	return slices.ContainsFunc(a.Detours, func(d vector.Detour) bool { return d.First <= v && v < d.End })
}

// weight says how much it matters that an instruction of a level finds its arguments in registers.
func (a *allocation) weight(v vector.Value, at level) int {
	if a.isRare(v) {
		return 1
	}
	return 1 << (8 * at)
}

func (a *allocation) findLevels() {
	a.level = make([]level, len(a.Code))
	for v, in := range a.Code {
		switch {
		case in.Op == vector.Input && a.Operands[in.Imm].Single:
			a.level[v] = perRow
		case in.Op == vector.Input || in.Op == vector.Within:
			a.level[v] = perVector
		}
		for _, arg := range a.args(vector.Value(v)) {
			a.level[v] = max(a.level[v], a.level[arg])
		}
	}
}

// findUses fills order. It returns the last instruction to use each value, and a
// weight for each value that needs a home.
func (a *allocation) findUses() (lastUse []vector.Value, outerUses []int) {
	lastUse, outerUses = make([]vector.Value, len(a.Code)), make([]int, len(a.Code))
	use := func(v, by vector.Value, at level) {
		lastUse[v] = max(lastUse[v], by)
		if a.level[v] < at || a.Code[v].Op == vector.Const {
			outerUses[v] += a.weight(by, at)
		}
	}
	for _, out := range a.Outputs {
		use(out.Value, vector.Value(len(a.Code)), perVector)
	}
	for v := vector.Value(len(a.Code) - 1); v >= 0; v-- {
		if lastUse[v] == 0 {
			continue
		}
		a.order[a.level[v]] = append(a.order[a.level[v]], v)
		for _, arg := range a.args(v) {
			use(arg, v, a.level[v])
		}
	}
	for _, order := range a.order {
		slices.Reverse(order)
	}
	return lastUse, outerUses
}

// shareTemporaries gives temporaries to the values of one level, and returns how many it took.
func (a *allocation) shareTemporaries(order, lastUse []vector.Value, outerUses []int, uses *[]int) int {
	count := len(a.folds)
	var free []int
	countUse := func(t int, v vector.Value) {
		*uses = append(*uses, make([]int, max(t+1-len(*uses), 0))...)
		(*uses)[t] += a.weight(v, a.level[v])
	}
	for _, v := range order {
		// The first argument is freed last, so that the result takes its place.
		for _, arg := range slices.Backward(a.args(v)) {
			if t, ok := a.temporary[arg]; ok {
				if countUse(t, v); lastUse[arg] == v && !slices.Contains(free, t) {
					free = append(free, t)
				}
			}
		}
		if outerUses[v] > 0 {
			continue
		}
		if len(free) == 0 {
			free, count = append(free, count), count+1
		}
		a.temporary[v], free = free[len(free)-1], free[:len(free)-1]
		countUse(a.temporary[v], v)
	}
	return count
}

// at returns where a value is in one copy of the innermost loop.
func (a *allocation) at(v vector.Value, unrolled int) location {
	if t, ok := a.temporary[v]; ok {
		return a.temporaries[unrolled*a.perCopy+t]
	}
	return a.home[v]
}

// soFar returns the running value of a fold in one copy of the innermost loop.
func (a *allocation) soFar(fold, unrolled int) location {
	return a.temporaries[unrolled*a.perCopy+fold]
}
