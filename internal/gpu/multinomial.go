package gpu

import "github.com/tenon/tenon/internal/op"

func init() { register(algorithm("bisection", planMultinomial)) }

func planMultinomial(b *builder, d op.Multinomial) error {
	b.launch(kernel{file: "multinomial.cu", name: "multinomial"}, blocksOf(256, d.Rows*d.Count),
		operand(op.MultinomialTotals), operand(op.MultinomialPoints), operand(op.MultinomialOut), faultFlag, d.Rows, d.Classes, newExtent(d.Count))
	return nil
}
