package gpu

import "github.com/tenon/tenon/internal/op"

func init() { register(algorithm("philox", planRandom)) }

func planRandom(b *builder, d op.Random) error {
	state, steps := operand(op.RandomState), op.CeilDiv(d.Len, 4)
	b.launch(kernel{file: "random.cu", name: "random_fill"}, blocksOf(256, steps), state, operand(op.RandomOut), d.Len)
	b.launch(kernel{file: "random.cu", name: "random_advance"}, blocksOf(1, 1), state, steps)
	return nil
}
