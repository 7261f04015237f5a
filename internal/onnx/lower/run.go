package lower

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/onnx/ir"
)

// A run is one execution of a program, by one goroutine.
type run struct {
	*Program
	ctx     context.Context
	base    *tenon.Scope // Each node on the device has a scope inside it.
	values  []*value     // by slot
	at      *node        // the node that is running, for errors
	hasRead bool         // The host has read a value that the device computed, so the nodes from here on cannot be replayed.
	profile *profiler
	gap     gap

	reused       map[string]tenon.Array // by the names of outputs, the arrays whose memory they may take
	written      map[string]tenon.Array // the outputs that a replay has written
	ahead        bool                   // It only plans; see planAhead.
	givesTensors bool                   // It is a run of Forward.
}

// do calls work with a new run, in a scope of its own. An error names the node that was running.
func (p *Program) do(ctx context.Context, work func(*run)) error {
	r := &run{Program: p, ctx: ctx}
	err := p.device.Infer(ctx, func(s *tenon.Scope) error {
		r.base = s
		work(r)
		return nil
	})
	if err != nil && r.at != nil {
		return fmt.Errorf("%v: %w", r.at, err)
	}
	return err
}

func (r *run) value(s *slot) *value {
	switch {
	case s == nil:
		return nil
	case s.constant != nil:
		return s.constant
	}
	return r.values[s.id]
}

func (r *run) valuesOf(slots []*slot) []*value {
	values := make([]*value, len(slots))
	for i, s := range slots {
		values[i] = r.value(s)
	}
	return values
}

func (r *run) forget(slots []*slot) {
	for _, s := range slots {
		r.values[s.id].release()
		r.values[s.id] = nil
	}
}

func (r *run) step(n *node) {
	for i, v := range r.apply(n, r.valuesOf(n.in)) {
		if v != nil {
			r.values[n.out[i].id] = v
		}
	}
	r.forget(n.frees)
}

// apply runs a node. It does so on the host if all the inputs are there. The caller owns one reference to each result that is wanted.
func (r *run) apply(n *node, inputs []*value) (results []*value) {
	c := &call{run: r, node: n, in: inputs}
	outer, outerGap := r.at, r.gap
	r.at, r.gap = n, gap{}
	c.checkInputShapes()
	c.hosted = !n.opaque && !slices.ContainsFunc(inputs, func(v *value) bool { return v != nil && v.array == nil })
	if c.hosted && n.sizedBy > 0 && c.has(n.sizedBy-1) && c.wants(0) && !n.out[0].steers {
		c.hosted = sizeProduct(tenon.Values[int](*c.input(n.sizedBy - 1).array)) <= smallBytes/8 // A large result goes to the device, where it is only a view.
	}
	if c.hosted && strings.HasSuffix(n.op, "DequantizeLinear") && c.wants(0) && !n.out[0].steers {
		c.hosted = !c.keepsOnDevice() // The integer kernels take quantised weights as they are, however small.
	}
	within := r.base.Nested
	if c.hosted {
		within = r.hosting
	}
	within(func(s *tenon.Scope) {
		c.Scope = s
		c.openGapOfCodes()
		c.timed(n.op, func() { results = c.keepResults(n.compute(c)) })
	})
	r.at, r.gap = outer, outerGap
	return results
}

// checkInputShapes checks the inputs' types and ranks against the schema, as the load does not know them all.
func (c *call) checkInputShapes() {
	schema := c.schema()
	for i, v := range c.in {
		if v == nil {
			continue
		}
		if err := schema.CheckInput(i, v.dtype, v.shape); err != nil {
			c.fail("%w", err)
		}
	}
}

// keepResults makes the wanted results outlive the call's scope. It computes those that cannot stay pending:
// the results of a call on the host, and those that several nodes read.
func (c *call) keepResults(given []*value) []*value {
	results := make([]*value, len(c.out))
	for i, s := range c.out {
		if s == nil {
			continue
		} else if i >= len(given) || given[i] == nil {
			c.refuse("output %d", i+1)
		}
		v := c.withGap(given[i])
		if c.hosted && v.array == nil {
			c.checkRoom(v.dtype, v.shape...)
			v = onHost(tenon.ToArray(c.Scope, c.tensor(v)))
		} else if s.readers > 1 {
			if !v.shareable() {
				c.explain("nothing more is fused, as the result has several readers or is an output")
			}
			v = c.unfused(v)
		}
		v.adopt(c.Scope)
		results[i] = v
	}
	for _, v := range c.held {
		v.release()
	}
	return results
}

func (r *run) eachOutput(take func(c *call, port ir.Port, v *value)) {
	r.base.Nested(func(s *tenon.Scope) {
		c := &call{run: r, Scope: s, node: &node{}}
		for i, v := range r.valuesOf(r.graph.outputs) {
			take(c, r.graph.ports[i], v)
		}
	})
}

// hosting runs work in a new scope on the host's device. Most replays need no such scope, so none is kept open.
func (r *run) hosting(work func(*tenon.Scope)) {
	err := r.host.Infer(r.ctx, func(s *tenon.Scope) error {
		work(s)
		return nil
	})
	if err != nil {
		panic(asError(err))
	}
}

func asError(err error) *tenon.Error {
	if typed, ok := errors.AsType[*tenon.Error](err); ok {
		return typed
	}
	return &tenon.Error{Op: "onnx", Kind: err, Err: err}
}
