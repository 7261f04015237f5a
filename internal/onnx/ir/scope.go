package ir

import (
	"github.com/tenon/tenon/internal/onnx/file"
)

// A scope has the names of one graph, or of one call of a function.
type scope struct {
	outer     *scope // whose names it sees too; nil in a function
	graph     *Graph
	values    map[string]*Value    // nil for an input that a function's caller left out
	producers map[string]*producer // by output
	opset     int
	call      *call // nil outside functions
	depth     int
}

// A producer is a node of the file on its way into the graph.
type producer struct {
	node    *file.Node
	started bool
	seen    int // how many of its inputs have been looked at
}

// A call is one use of a function.
type call struct {
	function   *file.Function
	attributes map[string]scopedAttribute
}

// A scopedAttribute knows where it was written, as that decides what the names in a subgraph mean.
type scopedAttribute struct {
	*file.Attribute
	scope *scope
}

// resolve replaces each reference by the caller's attribute or the function's default. With neither, it is left out.
func (sc *scope) resolve(stated map[string]*file.Attribute) map[string]scopedAttribute {
	resolved := make(map[string]scopedAttribute, len(stated))
	for name, a := range stated {
		if a.Reference == "" || sc.call == nil {
			resolved[name] = scopedAttribute{a, sc}
		} else if given, ok := sc.call.attributes[a.Reference]; ok {
			resolved[name] = given
		} else if preset := sc.call.function.Defaults[a.Reference]; preset != nil {
			resolved[name] = scopedAttribute{preset, sc}
		}
	}
	return resolved
}

// known returns the value of a name that has one already, from the innermost scope that has it.
func (sc *scope) known(name string) (*Value, bool) {
	for ; sc != nil && name != ""; sc = sc.outer {
		if v, ok := sc.values[name]; ok {
			return v, true
		}
	}
	return nil, false
}

// find returns the value of a name. If a node that comes later in the file computes it, that node is added first.
func (b *builder) find(sc *scope, name string) (*Value, bool) {
	if v, ok := sc.known(name); ok {
		return v, true
	}
	for ; sc != nil; sc = sc.outer {
		if p := sc.producers[name]; p != nil && !p.started {
			b.addInOrder(sc, p)
			return sc.known(name)
		}
	}
	return nil, false
}

// addAll adds a scope's nodes. Some tools write them in any order.
func (b *builder) addAll(sc *scope, nodes []*file.Node) {
	if !b.within(sc.depth, file.MaxNesting, "its graphs and functions nest more than %d deep") {
		return
	}
	producers := make([]producer, len(nodes))
	sc.producers = make(map[string]*producer, len(nodes))
	for i, n := range nodes {
		producers[i].node = n
		for _, name := range n.Outputs {
			if name == "" {
				continue
			} else if _, taken := sc.values[name]; taken || sc.producers[name] != nil {
				b.fault("%s computes %q, but another value of its graph has that name", Qualified(n.Domain, n.Op), name)
			}
			sc.producers[name] = &producers[i]
		}
	}
	for i := range producers {
		if !producers[i].started {
			b.addInOrder(sc, &producers[i])
		}
	}
}

// addInOrder adds a node after the nodes of its scope that it needs. It keeps a stack of its own, as that chain may be very long.
func (b *builder) addInOrder(sc *scope, first *producer) {
	const mostWaiting = 1 << 12
	b.waiting++
	b.within(b.waiting, mostWaiting, "more than %d nodes with subgraphs come before the nodes that they need")
	first.started = true
	for stack := []*producer{first}; len(stack) > 0 && !b.stopped; {
		p := stack[len(stack)-1]
		if p.seen == len(p.node.Inputs) {
			b.add(sc, p.node)
			stack = stack[:len(stack)-1]
			continue
		}
		name := p.node.Inputs[p.seen]
		p.seen++
		if _, known := sc.known(name); !known {
			if next := sc.producers[name]; next != nil && !next.started {
				next.started, stack = true, append(stack, next)
			}
		}
	}
	b.waiting--
}
