package ir

import (
	_ "embed"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/onnx/file"
)

// tableText explains its own notation. A mistake in it is a panic, which this package's tests meet first.
//
//go:embed schemas.txt
var tableText string

// An entry is one operator of the table.
type entry struct {
	opsets  Range
	items   []item
	schemas func() []*Schema // one for each of the opsets
}

// An item is an input, an output or an attribute, as the table spells it.
type item struct {
	list, name, typ string // The list is "in", "out" or "attr".
	opsets, bounds  Range
	words           []string
}

var table = sync.OnceValue(func() map[string]*entry {
	entries := map[string]*entry{}
	var current []*entry
	for line := range strings.Lines(tableText) {
		words := strings.Fields(line)
		switch {
		case len(words) == 0 || words[0] == "#":
		case line[0] == '\t':
			for text := range strings.SplitSeq(strings.Join(words[1:], " "), ",") {
				for _, e := range current {
					e.items = append(e.items, parseItem(words[0], strings.Fields(text)))
				}
			}
		default:
			current = nil
			for _, name := range words[:len(words)-1] {
				entries[name] = newEntry(name, parseRange(strings.TrimPrefix(words[len(words)-1], "@")))
				current = append(current, entries[name])
			}
		}
	}
	return entries
})

func newEntry(name string, opsets Range) *entry {
	if opsets.Least == opsets.Most && !strings.Contains(name, ".") { // The other domains have one opset.
		opsets.Most = NewestOpset
	}
	e := &entry{opsets: opsets}
	e.schemas = sync.OnceValue(func() (all []*Schema) {
		for opset := opsets.Least; opset <= opsets.Most; opset++ {
			all = append(all, e.schemaAt(name, opset))
		}
		return all
	})
	return e
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(fmt.Sprint("schemas.txt: ", err))
	}
	return v
}

var rangePattern = regexp.MustCompile(`^(-?\d+)(-?)(\d*)$`)

// parseRange reads "2", "2-" or "2-4".
func parseRange(text string) Range {
	parts := rangePattern.FindStringSubmatch(text)
	r := Range{must(strconv.Atoi(parts[1])), unbounded.Most}
	if parts[2] == "" {
		r.Most = r.Least
	} else if parts[3] != "" {
		r.Most = must(strconv.Atoi(parts[3]))
	}
	return r
}

func parseItem(list string, words []string) item {
	it := item{list: list, name: words[0], typ: words[1], opsets: unbounded, bounds: unbounded}
	for _, word := range words[2:] {
		switch {
		case strings.HasPrefix(word, "@-"):
			it.opsets.Most = must(strconv.Atoi(word[2:]))
		case word[0] == '@' && strings.Contains(word, "-"):
			it.opsets = parseRange(word[1:])
		case word[0] == '@':
			it.opsets.Least = must(strconv.Atoi(word[1:]))
		case word[0] == '[':
			it.bounds = parseRange(strings.Trim(word, "[]"))
		case word == "host" || word == "one":
			it.words = append(it.words, word)
		default:
			panic("schemas.txt: unknown mark " + word)
		}
	}
	return it
}

func (e *entry) schemaAt(name string, opset int) *Schema {
	s, variables := &Schema{Name: name, Attributes: map[string]Attribute{}}, map[string]Class{}
	for _, it := range e.items {
		switch {
		case !it.opsets.Has(opset):
		case it.list == "in":
			s.Inputs = append(s.Inputs, it.input(variables))
		case it.list == "out":
			o, sources := it.operand()
			o.sources = strings.Split(sources, "|")
			s.Outputs = append(s.Outputs, o)
		default:
			s.Attributes[strings.TrimSuffix(it.name, "!")] = it.attribute()
		}
	}
	return s
}

// operand also returns the text of the element type.
func (it item) operand() (Operand, string) {
	o := Operand{
		Name: strings.TrimRight(it.name, "?."), Optional: strings.Contains(it.name, "?"), Repeated: strings.HasSuffix(it.name, "..."),
		Host: slices.Contains(it.words, "host"), Single: slices.Contains(it.words, "one"), Kind: Tensor, Ranks: it.bounds,
	}
	if inner, ok := strings.CutPrefix(it.typ, "seq("); ok {
		o.Kind = Sequence
		return o, strings.TrimSuffix(inner, ")")
	} else if it.typ == "value" {
		o.Kind = Either
		return o, "any"
	}
	return o, it.typ
}

// input records the class of a variable that it declares.
func (it item) input(variables map[string]Class) Operand {
	o, text := it.operand()
	if variable, class, declares := strings.Cut(text, ":"); declares {
		variables[variable], text = classes[class], variable
	}
	if o.Class = classes[text]; variables[text].Types != nil {
		o.Variable, o.Class = text, variables[text]
	}
	return o
}

func (it item) attribute() Attribute {
	typ, text, hasDefault := strings.Cut(it.typ, "=")
	a := Attribute{Type: file.AttributeType(slices.Index(file.AttributeTypes, typ)), Required: strings.HasSuffix(it.name, "!"), Values: it.bounds}
	if !hasDefault {
		return a
	}
	a.Default = &file.Attribute{Type: a.Type}
	for word := range strings.SplitSeq(text, "/") {
		switch strings.TrimSuffix(typ, "s") {
		case "int":
			a.Default.Ints = append(a.Default.Ints, must(strconv.Atoi(word)))
		case "float":
			a.Default.Floats = append(a.Default.Floats, must(strconv.ParseFloat(word, 32)))
		default:
			a.Default.Strings = append(a.Default.Strings, word)
		}
	}
	return a
}

// classes also has a class for each element type alone, by the type's name.
var classes = func() map[string]Class {
	floats := []tenon.DType{tenon.Float16, tenon.BFloat16, tenon.Float32, tenon.Float64}
	indices, bytes := []tenon.DType{tenon.Int32, tenon.Int64}, []tenon.DType{tenon.Int8, tenon.Uint8}
	integers := slices.Concat(bytes, indices, []tenon.DType{tenon.Int16, tenon.Uint16, tenon.Uint32, tenon.Uint64})
	all := map[string]Class{
		"float":   {"a float type", floats},
		"integer": {"an integer type", integers},
		"index":   {"int32 or int64", indices},
		"byte":    {"int8 or uint8", bytes},
		"number":  {"a numeric type", slices.Concat(floats, integers)},
		"any":     {"any type", slices.Concat(floats, integers, []tenon.DType{tenon.Bool})},
	}
	for _, t := range all["any"].Types {
		all[t.String()] = Class{t.String(), []tenon.DType{t}}
	}
	return all
}()
