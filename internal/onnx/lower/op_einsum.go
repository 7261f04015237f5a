package lower

import (
	"slices"
	"strings"
	"unicode"
)

// A term is a tensor with a label for each axis. Those of an ellipsis count down to −1.
type term struct {
	*tensor
	labels []rune
}

func init() { define("Einsum", einsum) }

// labels reads a term's text, whose ellipsis stands for as many axes as given.
func (c *call) labels(text string, ellipsis int) (labels []rune) {
	before, after, found := strings.Cut(text, "...")
	if strings.ContainsFunc(before+after, func(r rune) bool { return !unicode.IsLetter(r) }) {
		c.fail("%q is no term of an equation", text)
	}
	for labels = []rune(before); found && ellipsis > 0; ellipsis-- {
		labels = append(labels, rune(-ellipsis))
	}
	return append(labels, []rune(after)...)
}

func einsum(c *call) *tensor {
	left, right, explicit := strings.Cut(strings.ReplaceAll(c.word("equation"), " ", ""), "->")
	texts := strings.Split(left, ",")
	if len(texts) != len(c.in) {
		c.fail("the equation has %d terms for %d inputs", len(texts), len(c.in))
	}
	terms, all, ellipsis := make([]term, len(texts)), []rune{}, 0
	for i, text := range texts {
		x := c.x(i)
		spare := x.Rank() - len(c.labels(text, 0))
		labels := c.labels(text, spare)
		if len(labels) != x.Rank() {
			c.fail("the term %q does not fit the shape %v", text, x.Shape())
		}
		terms[i], all, ellipsis = c.withoutRepeats(term{x, labels}), append(all, labels...), max(ellipsis, spare)
	}
	wanted := c.labels(right, ellipsis)
	if !explicit {
		slices.Sort(all)
		wanted = slices.DeleteFunc(slices.Compact(all), func(label rune) bool { return label > 0 && strings.Count(left, string(label)) > 1 })
	}
	result := terms[0]
	for i, next := range terms[1:] {
		needed := slices.Clone(wanted)
		for _, later := range terms[i+2:] {
			needed = append(needed, later.labels...)
		}
		result = c.contract(c.keeping(result, slices.Concat(needed, next.labels)), c.keeping(next, slices.Concat(needed, result.labels)), needed)
	}
	return c.arranged(c.keeping(result, wanted), wanted)
}

// withoutRepeats takes the diagonal of axes that share a label.
func (c *call) withoutRepeats(t term) term {
	for j, label := range t.labels {
		if i := slices.Index(t.labels, label); i < j {
			if t.Dim(i) != t.Dim(j) {
				c.fail("the label %c stands for axes of %d and of %d", label, t.Dim(i), t.Dim(j))
			}
			others := slices.Delete(slices.Delete(span(0, t.Rank()), j, j+1), i, i+1)
			x, n := c.Permute(t.tensor, append(others, i, j)...), t.Dim(i)
			labels := append(table(c, len(others), func(k int) rune { return t.labels[others[k]] }), label)
			return c.withoutRepeats(term{c.SliceStep(c.Reshape(x, append(x.Shape()[:len(others)], n*n)...), -1, 0, n*n, n+1), labels})
		}
	}
	return t
}

// keeping sums over all other labels.
func (c *call) keeping(t term, labels []rune) term {
	var axes []int
	var kept []rune
	for axis, label := range t.labels {
		if slices.Contains(labels, label) {
			kept = append(kept, label)
		} else {
			axes = append(axes, axis)
		}
	}
	if len(axes) == 0 {
		return t
	}
	return term{c.as(c.Sum(t.tensor, axes...), t.Type()), kept}
}

func (c *call) arranged(t term, labels []rune) *tensor {
	order := table(c, len(labels), func(i int) int { return slices.Index(t.labels, labels[i]) })
	if slices.Contains(order, -1) {
		c.fail("the result of the equation has a label that no input has")
	}
	return c.Permute(t.tensor, order...)
}

// contract is one batch of matrix products.
func (c *call) contract(a, b term, needed []rune) term {
	var batch, rows, inner []rune
	for _, label := range a.labels {
		switch {
		case !slices.Contains(b.labels, label):
			rows = append(rows, label)
		case slices.Contains(needed, label):
			batch = append(batch, label)
		default:
			inner = append(inner, label)
		}
	}
	columns := slices.DeleteFunc(slices.Clone(b.labels), func(label rune) bool { return slices.Contains(a.labels, label) })
	sizes := func(groups ...[]rune) (shape []int) {
		for _, label := range slices.Concat(groups...) {
			size := []int{1}
			for _, t := range []term{a, b} {
				if axis := slices.Index(t.labels, label); axis >= 0 {
					size = c.broadcast(size, []int{t.Dim(axis)})
				}
			}
			shape = append(shape, size[0])
		}
		return shape
	}
	matrices := func(t term, first, second []rune) *value {
		x := c.Broadcast(c.arranged(t, slices.Concat(batch, first, second)), sizes(batch, first, second)...)
		return computed(c.Reshape(x, product(sizes(batch)), product(sizes(first)), product(sizes(second))))
	}
	y := c.tensor(c.matMul(matrices(a, rows, inner), matrices(b, inner, columns)))
	return term{c.Reshape(y, sizes(batch, rows, columns)...), slices.Concat(batch, rows, columns)}
}
