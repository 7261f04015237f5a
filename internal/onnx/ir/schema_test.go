package ir

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/need"
)

func TestTableIsWellFormed(t *testing.T) {
	for _, name := range Operators() {
		for _, s := range table()[name].schemas() {
			for _, o := range s.Inputs {
				if o.Class.Types == nil {
					t.Errorf("%s: the input %s has no known type", name, o.Name)
				}
			}
			for _, o := range s.Outputs {
				for _, source := range o.sources {
					isVariable := slices.ContainsFunc(s.Inputs, func(in Operand) bool { return in.Variable == source })
					isAttribute := slices.ContainsFunc(table()[name].items, func(it item) bool { return "$"+strings.TrimSuffix(it.name, "!") == source })
					if !isVariable && !isAttribute && classes[source].Types == nil {
						t.Errorf("%s: the output %s has the unknown type %s", name, o.Name, source)
					}
				}
			}
			for key, a := range s.Attributes {
				if a.Type < 1 || a.Default != nil && !a.Default.HoldsItsType() {
					t.Errorf("%s: the attribute %s has a wrong type or default", name, key)
				}
			}
		}
	}
}

// A reference is a schema as testdata/dump_schemas.py writes it.
type reference struct {
	Name                    string
	Since                   int
	Deprecated              bool
	Inputs, Outputs         []referenceOperand
	InputCount, OutputCount Range
	Attributes              map[string]struct {
		Type     string
		Required bool
		Default  []any
	}
}

type referenceOperand struct {
	Optional, Repeated bool
	Variable           string
	Types              []string
}

// allows returns those of tenon's element types that the operand may have, as a tensor or as a sequence.
func (o referenceOperand) allows(kind Kind) (types []tenon.DType) {
	for _, t := range classes["any"].Types {
		text := "tensor(" + strings.NewReplacer("float32", "float", "float64", "double").Replace(t.String()) + ")"
		if kind != Sequence && slices.Contains(o.Types, text) || kind != Tensor && slices.Contains(o.Types, "seq("+text+")") {
			types = append(types, t)
		}
	}
	return types
}

// departures has the ways in which the table differs from the references on purpose.
var departures = map[string]string{
	"LayerNormalization: only the table has it":                                   "ONNX Runtime writes and runs it before opset 17",
	"SimplifiedLayerNormalization: only the table has it":                         "ONNX Runtime writes and runs it in the standard domain",
	"com.microsoft.GatherBlockQuantized: input 1 has a wider class than it needs": "int4 is held as int8",
	"com.microsoft.GatherBlockQuantized: input 4 has a wider class than it needs": "int4 is held as int8",
	"Scan: only the reference has it":                                             "the Scan of opset 8 has a batch axis, and tenon lacks it",
	"com.microsoft.QuantizeLinear: axis is int [1], want int []":                  "this is the default in ONNX Runtime's kernel",
	"com.microsoft.DequantizeLinear: axis is int [1], want int []":                "this is the default in ONNX Runtime's kernel",
}

func TestSchemasMatchONNX(t *testing.T) {
	var dump struct {
		NewestOpset int
		Schemas     []*reference
	}
	if err := json.Unmarshal(must(os.ReadFile(need.Path(t, need.ONNX, "TENON_ONNX_SCHEMAS", ""))), &dump); err != nil {
		t.Fatal(err)
	}
	if dump.NewestOpset != NewestOpset {
		t.Errorf("the package onnx has opset %d, and the table %d", dump.NewestOpset, NewestOpset)
	}
	versions, unused := map[string][]*reference{}, maps.Clone(departures)
	for _, r := range dump.Schemas {
		versions[r.Name] = append(versions[r.Name], r)
	}
	for _, name := range Operators() {
		reported := map[string]bool{}
		opsets, _ := Opsets(name)
		for opset := min(opsets.Least, OldestOpset); opset <= NewestOpset && (opset == 1 || !strings.Contains(name, ".")); opset++ {
			for _, difference := range compare(name, opset, versions[name]) {
				difference = name + ": " + difference
				if delete(unused, difference); departures[difference] == "" && !reported[difference] {
					t.Errorf("at opset %d, %s", opset, difference)
				}
				reported[difference] = true
			}
		}
	}
	if len(unused) > 0 {
		t.Errorf("these are no departures any more: %v", unused)
	}
}

// compare lists the differences between an operator's schema and the one of its versions that holds at an opset.
func compare(name string, opset int, versions []*reference) (differences []string) {
	var want *reference
	for _, r := range versions {
		if r.Since <= opset {
			want = r
		}
	}
	switch opsets, _ := Opsets(name); {
	case opsets.Has(opset) && want == nil:
		return []string{"only the table has it"}
	case !opsets.Has(opset) && want != nil && !want.Deprecated:
		return []string{"only the reference has it"}
	case !opsets.Has(opset):
		return nil
	}
	s := Lookup(name, opset)
	if opset > max(want.Since, OldestOpset) && reflect.DeepEqual(s, Lookup(name, opset-1)) {
		return nil
	}
	return slices.Concat(
		compareOperands("input", s.Inputs, want.Inputs, want.InputCount), compareOperands("output", s.Outputs, want.Outputs, want.OutputCount),
		compareAttributes(s, want), compareTypes(s, want, versions))
}

func compareOperands(what string, got []Operand, want []referenceOperand, count Range) (differences []string) {
	if count.Most == math.MaxInt32 {
		count.Most = math.MaxInt
	}
	if len(got) != len(want) || Count(got) != count {
		return []string{fmt.Sprintf("it has %v %ss, want %v", Count(got), what, count)}
	}
	for i, o := range got {
		if o.Repeated != want[i].Repeated || !o.Repeated && o.Optional != want[i].Optional {
			differences = append(differences, fmt.Sprintf("%s %d is wrongly required, optional or repeated", what, i+1))
		}
		if o.Kind != Either && (len(want[i].allows(o.Kind)) == 0 || len(want[i].allows(Tensor+Sequence-o.Kind)) > 0) {
			differences = append(differences, fmt.Sprintf("%s %d is wrongly %v", what, i+1, o.Kind))
		}
	}
	return differences
}

func compareAttributes(s *Schema, want *reference) (differences []string) {
	if got, names := slices.Sorted(maps.Keys(s.Attributes)), slices.Sorted(maps.Keys(want.Attributes)); !slices.Equal(got, names) {
		return []string{fmt.Sprintf("it has the attributes %v, want %v", got, names)}
	}
	for name, a := range s.Attributes {
		values := "[]"
		if d := a.Default; d != nil {
			values = strings.NewReplacer("[] ", "", " []", "").Replace(fmt.Sprintf("%v %v %v", d.Ints, d.Floats, d.Strings))
		}
		w := want.Attributes[name]
		if got, wanted := fmt.Sprintf("%v %s", a.Type, values), fmt.Sprintf("%s %v", w.Type, w.Default); got != wanted {
			differences = append(differences, fmt.Sprintf("%s is %s, want %s", name, got, wanted))
		}
		if a.Required != w.Required {
			differences = append(differences, name+" is wrongly required, or not")
		}
	}
	return differences
}

func isSubset(part, whole []tenon.DType) bool {
	return !slices.ContainsFunc(part, func(t tenon.DType) bool { return !slices.Contains(whole, t) })
}

// compareTypes makes sure that the table refuses no valid node, that each class is as narrow as it can be, and that outputs get the right types.
func compareTypes(s *Schema, want *reference, versions []*reference) (differences []string) {
	if len(s.Inputs) != len(want.Inputs) || len(s.Outputs) != len(want.Outputs) {
		return nil
	}
	note := func(format string, args ...any) { differences = append(differences, fmt.Sprintf(format, args...)) }
	variables := map[string]referenceOperand{}
	for i, o := range s.Inputs {
		if !isSubset(want.Inputs[i].allows(o.Kind), o.Class.Types) {
			note("input %d refuses a valid type", i+1)
		}
		var ever []tenon.DType
		for _, r := range versions {
			if i < len(r.Inputs) {
				ever = append(ever, r.Inputs[i].allows(o.Kind)...)
			}
		}
		for _, class := range classes {
			if len(class.Types) < len(o.Class.Types) && isSubset(ever, class.Types) {
				note("input %d has a wider class than it needs", i+1)
			}
		}
		if first, seen := variables[o.Variable]; !seen {
			variables[o.Variable] = want.Inputs[i]
		} else if o.Variable != "" && o.Kind == Tensor && first.allows(Sequence) == nil && first.Variable != want.Inputs[i].Variable {
			note("input %d is tied to another's type", i+1)
		}
	}
	for i, o := range s.Outputs {
		source := o.sources[0]
		if fixed := classes[source].Types; len(fixed) == 1 && !slices.Equal(fixed, want.Outputs[i].allows(o.Kind)) {
			note("output %d is not always %s", i+1, source)
		} else if in, tied := variables[source]; tied && len(o.sources) == 1 && o.Kind == Tensor && in.allows(Sequence) == nil && in.Variable != want.Outputs[i].Variable {
			note("output %d is tied to an input's type", i+1)
		}
	}
	return differences
}
