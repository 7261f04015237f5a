package expr

// Gradient returns the program for the gradients of the inputs in the set
// wanted (bit i for input i), in order. Its inputs are p's, followed by the
// gradient of each of p's outputs; it recomputes what it needs from them.
func (p *Program) Gradient(wanted uint64) *Program { return p.PartialGradient(wanted, 0) }

// PartialGradient is Gradient where the outputs in the set unused have no gradient.
func (p *Program) PartialGradient(wanted, unused uint64) *Program {
	key := unused<<32 | wanted
	if known, ok := p.gradients.Load(key); ok {
		return known.(*Program)
	}
	inputs := make([]*Expr, p.Inputs)
	for i := range inputs {
		inputs[i] = Input(i)
	}
	seeds := make([]*Expr, len(p.Outputs))
	for i := range seeds {
		if unused>>i&1 == 0 {
			seeds[i] = Input(p.Inputs + i)
		}
	}
	var outputs []*Expr
	for i, g := range p.Backward(inputs, seeds) {
		if wanted>>i&1 != 0 {
			outputs = append(outputs, g)
		}
	}
	manner := p.Manner
	manner.Watched = false // Loss scaling looks for the infinities of a gradient itself.
	gradient := manner.Compile(p.Inputs+len(seeds), outputs...)
	p.gradients.Store(key, gradient)
	return gradient
}

// Backward returns the gradient of each input at the given inputs, where seeds
// holds the gradient of each output, or nil.
func (p *Program) Backward(inputs, seeds []*Expr) []*Expr {
	nodes := p.expand(inputs)
	sums := make([]*Expr, len(nodes))
	give := func(at int, g *Expr) {
		if sums[at] != nil {
			g = sums[at].Add(g)
		}
		sums[at] = g
	}
	for i, at := range p.Outputs {
		if seeds[i] != nil {
			give(at, seeds[i])
		}
	}
	result := make([]*Expr, p.Inputs)
	for i := range result {
		result[i] = zero
	}
	for at := len(nodes) - 1; at >= 0; at-- {
		switch in := p.Code[at]; {
		case sums[at] == nil:
		case in.Op == OpInput:
			result[in.Index] = sums[at]
		case in.Op.Row().Grad != nil:
			for i, g := range in.Op.Row().Grad(nodes[at].args, nodes[at], sums[at]) {
				if g != nil {
					give(in.Args[i], g)
				}
			}
		}
	}
	return result
}

// expand turns each instruction back into a node, over the given inputs.
func (p *Program) expand(inputs []*Expr) []*Expr {
	nodes := make([]*Expr, len(p.Code))
	for at, in := range p.Code {
		if in.Op == OpInput {
			nodes[at] = inputs[in.Index]
			continue
		}
		nodes[at] = &Expr{op: in.Op, index: in.Index, value: in.Value()}
		for _, arg := range in.Args[:in.Op.Row().Arity] {
			nodes[at].args = append(nodes[at].args, nodes[arg])
		}
	}
	return nodes
}
