package op

import "fmt"

// A Gather picks blocks: out[o, i, :] = data[o, index[i], :], where data is
// [Outer, Length, Block] and out is [Outer, Count, Block], both row-major. No
// size is 0. Backward, it sums out's blocks into data's, in a float type; half
// types are summed in float32.
//
// An index out of range gives an IndexError, from the call or from the stream's
// next Sync. Nothing outside the operands is touched.
type Gather struct {
	Type, IndexType             DType
	Outer, Length, Block, Count int
	// MatchOuter gives each outer position its own indices: index[o, i].
	MatchOuter bool
	// Wrap adds Length to a negative index, once.
	Wrap     bool
	Backward bool
	// Accumulate adds to data. Without it, the backward pass writes all of data.
	Accumulate bool
	// Unordered allows sums whose order changes from run to run.
	Unordered  bool
	Misaligned OperandSet
}

// The operands of a Gather.
const (
	GatherData = iota
	GatherIndex
	GatherOut
)

// An IndexError reports an index, as the caller gave it, that is out of range.
type IndexError struct {
	Family Family // the one that met it
	Index  int64
	Length int64
	// Operand is the position of the operand that holds the index, in a family that has several such.
	Operand int
}

func (e *IndexError) Error() string {
	if e.Family == FamilyCrossEntropy {
		return fmt.Sprintf("label %d is out of range for %d classes", e.Index, e.Length)
	}
	if e.Family == FamilyCachedAttention {
		return describeCachedIndex(e)
	}
	if e.Family == FamilyMultinomial {
		return fmt.Sprintf("row %d of the probabilities has a negative, infinite or NaN value, or too few positive ones to draw from", e.Index)
	}
	return fmt.Sprintf("index %d is out of range for an axis of length %d", e.Index, e.Length)
}

// Resolve returns the position that an index stands for, and whether there is one.
func (d *Gather) Resolve(index int64) (int, bool) {
	if d.Wrap && index < 0 {
		index += int64(d.Length)
	}
	return int(index), index >= 0 && index < int64(d.Length)
}

// FamilyGather is the family of every Gather.
var FamilyGather = newFamily("gather")

// Family implements Desc.
func (Gather) Family() Family { return FamilyGather }

// Operands implements Desc.
func (d Gather) Operands() []Operand {
	dataRole, outRole, lists := In, Out, 1
	if d.Backward {
		dataRole, outRole = output(d.Accumulate), In
	}
	if d.MatchOuter {
		lists = d.Outer
	}
	return []Operand{
		GatherData:  operand("data", dataRole, Dense(d.Type, d.Outer, d.Length, d.Block)),
		GatherIndex: operand("indices", In, Dense(d.IndexType, lists, d.Count)).indexing(d.Length),
		GatherOut:   operand("out", outRole, Dense(d.Type, d.Outer, d.Count, d.Block)),
	}
}

// Validate implements Desc.
func (d Gather) Validate() error {
	if err := needIndex(d.IndexType); err != nil || !d.Backward {
		return err
	}
	return needFloat(d.Type)
}

func (d Gather) String() string {
	return fmt.Sprintf("%v[%d %d %d] by %d %v", d.Type, d.Outer, d.Length, d.Block, d.Count, d.IndexType) +
		flag(d.MatchOuter, "match-outer") + flag(d.Wrap, "wrap") + flag(d.Backward, "backward") +
		flag(d.Accumulate, "accumulate") + flag(d.Unordered, "unordered")
}
