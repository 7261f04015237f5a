package lower

// A sequence is a list of tensors inside a model. It is a pending value that is never computed.
//
// It is stored as a balanced tree whose nodes never change. An insertion or an erasure
// copies one path and shares the rest, so earlier sequences stay valid and a loop that
// grows one does not copy it in each trip. The subtrees are values, whose reference
// counts free each element with the last sequence that has it.
type sequence struct {
	before, element, after *value // all nil in the empty sequence; an empty subtree is nil too
	length, height         int
}

func (s *sequence) operands() []*value { return []*value{s.before, s.element, s.after} }

func (s *sequence) label() string { return "a sequence" }

func (s *sequence) compute(c *call, _ *value) *tensor {
	c.fail("a sequence was given for a tensor")
	return nil
}

var emptySequence = &sequence{}

// tree returns the root of a sequence, or of a subtree that may be nil.
func tree(v *value) *sequence {
	if v == nil {
		return emptySequence
	}
	return v.pending.(*sequence)
}

// orEmpty turns a tree, which is nil if it is empty, into a node's result.
func orEmpty(v *value) *value {
	if v == nil {
		return &value{pending: emptySequence}
	}
	return v
}

func branch(before, element, after *value) *value {
	left, right := tree(before), tree(after)
	return &value{pending: &sequence{before, element, after, left.length + 1 + right.length, max(left.height, right.height) + 1}}
}

// balanced is branch with the rotations of an AVL tree, for subtrees whose heights differ by up to 2.
func balanced(before, element, after *value) *value {
	switch left, right := tree(before), tree(after); {
	case left.height > right.height+1:
		if inner := tree(left.after); inner.height > tree(left.before).height {
			return branch(branch(left.before, left.element, inner.before), inner.element, branch(inner.after, element, after))
		}
		return branch(left.before, left.element, branch(left.after, element, after))
	case right.height > left.height+1:
		if inner := tree(right.before); inner.height > tree(right.after).height {
			return branch(branch(before, element, inner.before), inner.element, branch(inner.after, right.element, right.after))
		}
		return branch(branch(before, element, right.before), right.element, right.after)
	}
	return branch(before, element, after)
}

func treeOf(elements []*value) *value {
	if len(elements) == 0 {
		return nil
	}
	middle := len(elements) / 2
	return branch(treeOf(elements[:middle]), elements[middle], treeOf(elements[middle+1:]))
}

func (s *sequence) appendTo(elements []*value) []*value {
	if s.length == 0 {
		return elements
	}
	return tree(s.after).appendTo(append(tree(s.before).appendTo(elements), s.element))
}

func (s *sequence) at(position int) *value {
	switch own := tree(s.before).length; {
	case position < own:
		return tree(s.before).at(position)
	case position > own:
		return tree(s.after).at(position - own - 1)
	}
	return s.element
}

func (s *sequence) inserted(position int, element *value) *value {
	switch own := tree(s.before).length; {
	case s.length == 0:
		return branch(nil, element, nil)
	case position <= own:
		return balanced(tree(s.before).inserted(position, element), s.element, s.after)
	default:
		return balanced(s.before, s.element, tree(s.after).inserted(position-own-1, element))
	}
}

func (s *sequence) erased(position int) *value {
	switch own := tree(s.before).length; {
	case position < own:
		return balanced(tree(s.before).erased(position), s.element, s.after)
	case position > own:
		return balanced(s.before, s.element, tree(s.after).erased(position-own-1))
	case s.after == nil:
		return s.before
	}
	return balanced(s.before, tree(s.after).at(0), tree(s.after).erased(0))
}
