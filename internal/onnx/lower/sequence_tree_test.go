package lower

import (
	"math/bits"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestSequenceTreesMatchLists(t *testing.T) {
	type version struct {
		tree *value
		list []*value
	}
	random, elements := rand.New(rand.NewPCG(1, 2)), []*value{{}, {}, {}}
	versions := []version{{treeOf(elements), slices.Clone(elements)}}
	for range 2000 {
		old := versions[max(len(versions)-1-random.IntN(3), 0)]
		at := []int{0, len(old.list), random.IntN(len(old.list) + 1)}[random.IntN(3)]
		if at < len(old.list) && random.IntN(3) == 0 {
			versions = append(versions, version{tree(old.tree).erased(at), slices.Delete(slices.Clone(old.list), at, at+1)})
			continue
		}
		element := &value{}
		elements = append(elements, element)
		versions = append(versions, version{tree(old.tree).inserted(at, element), slices.Insert(slices.Clone(old.list), at, element)})
	}
	for _, v := range versions {
		v.tree.adopt(nil)
	}
	for i, v := range versions { // No later change may have touched an earlier version.
		s := tree(v.tree)
		if !slices.Equal(s.appendTo(nil), v.list) || s.length != len(v.list) || s.height > 3*bits.Len(uint(s.length))/2 {
			t.Fatalf("version %d has %d elements in a height of %d, and differs from its list of %d", i, s.length, s.height, len(v.list))
		}
		for at, element := range v.list {
			if s.at(at) != element || element.refs == 0 {
				t.Fatalf("element %d of version %d is wrong, or was freed", at, i)
			}
		}
		v.tree.release()
	}
	if slices.ContainsFunc(elements, func(v *value) bool { return v.refs != 0 }) {
		t.Error("an element outlives all sequences")
	}
}
