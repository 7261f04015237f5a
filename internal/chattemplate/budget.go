package chattemplate

import (
	"context"
	"slices"
	"time"

	"github.com/ardanlabs/jinja"
)

const (
	maxSourceBytes = 256 << 10
	maxTagTokens   = 2048
	maxDepth       = 48 // of blocks, expressions, calls and values
	maxRange       = 100_000
	maxTime        = 10 * time.Second
	valueOverhead  = 32 // the size of any value, besides its text and its items
)

// A budget bounds one rendering. Every value that the template uses is charged by its size, and no value may be much
// larger than the input. Only namespaces can change, and no value may hold one, so none grows after it was charged.
type budget struct {
	ctx        context.Context
	deadline   time.Time
	left       int64
	largest    int // the size that one value may have
	calls      int // those that are running
	namespaces map[*jinja.Dict]bool
}

func newBudget(ctx context.Context, scope map[string]jinja.Value) *budget {
	b := &budget{ctx: ctx, deadline: time.Now().Add(maxTime), largest: 1 << 30, namespaces: map[*jinja.Dict]bool{}}
	size := 0
	for _, value := range scope {
		size += b.sizeOf(value, 0)
	}
	// Some templates add each message to one string, so their work grows with the size times the number of messages.
	passes := min(64+8*scope["messages"].AsList().Len(), 4096)
	b.largest, b.left = 4<<20+8*size, 32<<20+int64(size)*int64(passes)
	return b
}

// allow refuses a size that no value may have.
func (b *budget) allow(size int) {
	if size > b.largest || size < 0 {
		refuse("it builds a value of more than %d bytes", b.largest)
	}
}

// allowRepeats refuses, before they are made, count copies that no value may hold.
func (b *budget) allowRepeats(count, size int) {
	b.allow(min(max(count, 0), b.largest/max(size, 1)+1) * size)
}

func (b *budget) sizeOf(value jinja.Value, depth int) int {
	size := valueOverhead
	add := func(item jinja.Value) {
		size += b.sizeOf(item, depth+1)
		b.allow(size)
	}
	switch {
	case depth > maxDepth:
		refuse("it nests values more than %d deep", maxDepth)
	case value.IsString():
		size += len(value.AsString())
	case value.IsList():
		for _, item := range value.AsList().Items {
			add(item)
		}
	case value.IsDict() && b.namespaces[value.AsDict()]:
		if depth > 0 {
			refuse("a namespace inside another value is not supported")
		}
		fallthrough
	case value.IsDict():
		for key, item := range value.AsDict().Data {
			size += len(key)
			add(item)
		}
	}
	b.allow(size)
	return size
}

func (b *budget) charge(value jinja.Value) jinja.Value {
	if b.left -= int64(b.sizeOf(value, 0)); b.left < 0 || time.Now().After(b.deadline) {
		refuse("it does far more work than a chat needs")
	} else if err := b.ctx.Err(); err != nil {
		panic(err)
	}
	return value
}

// forbidden names the library's functions that change a value or have no bound. transformers forbids the first kind too.
var forbidden = []string{"list.append", "list.insert", "dict.update", "cycler", "str.replace", "str.format"}

func (b *budget) call(a arguments) jinja.Value {
	if !a.values[0].IsCallable() {
		refuse("it calls a function or a method that does not exist")
	}
	fn, args := a.values[0].AsCallable(), a.values[1:]
	if slices.Contains(forbidden, fn.Name) {
		refuse("it calls %s, which is not supported", fn.Name)
	} else if fn.Name == "range" && slices.ContainsFunc(args, func(v jinja.Value) bool { return !v.IsInt() || v.AsInt() > maxRange || v.AsInt() < -maxRange }) {
		refuse("range takes whole numbers up to %d", maxRange)
	} else if b.calls++; b.calls > maxDepth {
		refuse("its macros call each other more than %d deep", maxDepth)
	}
	result, err := fn.Fn(args, a.named)
	if err != nil {
		panic(err)
	}
	if b.calls--; fn.Name == "namespace" && result.IsDict() {
		b.namespaces[result.AsDict()] = true
	}
	return b.charge(result)
}

// member checks an assignment to a namespace, and returns the value.
func (b *budget) member(a arguments) jinja.Value {
	if target := a.values[0]; !target.IsDict() || !b.namespaces[target.AsDict()] {
		refuse("it sets an attribute of something that is not a namespace")
	}
	b.sizeOf(a.values[1], 1)
	return a.values[1]
}

// helpers returns the functions that a rewritten template calls.
func (b *budget) helpers() map[string]func(arguments) jinja.Value {
	all := map[string]func(arguments) jinja.Value{
		"call":      b.call,
		"member":    b.member,
		"times":     b.times,
		"remainder": remainder,
		"charge":    func(a arguments) jinja.Value { return b.charge(a.values[0]) },
		"print":     func(a arguments) jinja.Value { return b.charge(jinja.NewString(textOf(a.values[0]))) },
		"bound": func(a arguments) jinja.Value { // The library steps through a slice's whole range, however short the list is.
			bound := integer(a.values[0])
			b.allow(max(bound, -bound))
			b.left -= int64(max(bound, -bound))
			return a.values[0]
		},
		"unknown": func(a arguments) jinja.Value {
			refuse("the filter %.50s is not supported", a.values[0].AsString())
			return jinja.None()
		},
	}
	for name, filter := range filters {
		all[name+"_filter"] = func(a arguments) jinja.Value { return b.charge(filter(b, a)) }
	}
	for name, method := range stringMethods {
		all[name+"_method"] = func(a arguments) jinja.Value {
			if !a.values[0].IsString() {
				refuse("it calls %s on something that is not a string", name)
			}
			return b.charge(method(b, a))
		}
	}
	return all
}
