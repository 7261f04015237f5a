package nn

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/tenon/tenon"
)

// Tensors returns every tensor in a model, by name. It looks through pointers,
// interfaces, structs (unexported fields too), slices, arrays and maps.
//
// A name is the path to the tensor, joined by dots, as in PyTorch:
// Blocks[2].FC1.Weight is "blocks.2.fc1.weight". A field's part is its name in
// snake_case, unless a tag such as `nn:"proj"` gives another; `nn:"-"` leaves a
// field out, and an embedded struct adds no part. A tensor that is shared
// appears under each of its names.
//
// A tag that ends in ",optional", such as `nn:",optional"`, marks state that
// PyTorch does not store. [Load] leaves it as it is if the file lacks it.
//
// A value whose fields show no tensors may give them through the method
//
//	Parameters() map[string]*tenon.Tensor
//
// as an imported ONNX model does. Those names are kept exactly, after the path to the value.
func Tensors(model any) map[string]*tenon.Tensor { return walkModel(model).found }

func walkModel(model any) *walker {
	w := &walker{found: map[string]*tenon.Tensor{}, optional: map[string]bool{}, onPath: map[visit]bool{}}
	w.walk(reflect.ValueOf(model), "")
	return w
}

// Parameters returns a model's parameters, frozen ones too, each once, in the order of their names.
func Parameters(model any) []*tenon.Tensor {
	_, parameters := namedParameters(model)
	return parameters
}

// ParametersInOrder is [Parameters] in the order in which the model declares them, which is usually that of their use.
// The entries of a map are in the order of their keys, with numbers compared by value.
func ParametersInOrder(model any) (parameters []*tenon.Tensor) {
	seen := map[*tenon.Tensor]bool{}
	for _, t := range walkModel(model).inOrder {
		if t.IsParameter() && !seen[t] {
			parameters, seen[t] = append(parameters, t), true
		}
	}
	return parameters
}

var digitRuns = regexp.MustCompile(`[0-9]+`)

// sortedNames returns a map's keys in an order that puts "layer.2" before "layer.10".
func sortedNames[V any](entries map[string]V) []string {
	padded := map[string]string{}
	for name := range entries {
		padded[name] = digitRuns.ReplaceAllStringFunc(name, func(digits string) string { return fmt.Sprintf("%020s", digits) })
	}
	return slices.SortedFunc(maps.Keys(entries), func(a, b string) int { return cmp.Or(cmp.Compare(padded[a], padded[b]), cmp.Compare(a, b)) })
}

func namedParameters(model any) (names []string, parameters []*tenon.Tensor) {
	tensors, seen := Tensors(model), map[*tenon.Tensor]bool{}
	for _, name := range slices.Sorted(maps.Keys(tensors)) {
		if t := tensors[name]; t.IsParameter() && !seen[t] {
			names, parameters, seen[t] = append(names, name), append(parameters, t), true
		}
	}
	return names, parameters
}

var (
	tensorType = reflect.TypeFor[*tenon.Tensor]()
	corePath   = tensorType.Elem().PkgPath()
)

type walker struct {
	found      map[string]*tenon.Tensor
	optional   map[string]bool // by name, as found is
	onPath     map[visit]bool  // so that a cycle ends
	inOptional bool            // whether a field on the path is optional
	inOrder    []*tenon.Tensor // as often as each was found
}

// A parameterSource gives its tensors by name.
type parameterSource interface {
	Parameters() map[string]*tenon.Tensor
}

type visit struct {
	address uintptr
	of      reflect.Type
}

func (w *walker) walk(v reflect.Value, path string) {
	if !v.IsValid() || !mayHoldTensors(v.Type()) {
		return
	}
	if kind := v.Kind(); kind == reflect.Pointer || kind == reflect.Map || kind == reflect.Slice {
		here := visit{v.Pointer(), v.Type()}
		if v.IsNil() || w.onPath[here] {
			return
		}
		w.onPath[here] = true
		defer delete(w.onPath, here)
	}
	before := len(w.inOrder)
	if w.walkInside(v, path); len(w.inOrder) > before {
		return
	}
	if source := sourceOf(v); source != nil {
		tensors := source.Parameters()
		for _, name := range sortedNames(tensors) {
			if t := tensors[name]; t != nil {
				w.add(join(path, name), t)
			}
		}
	}
}

// sourceOf returns v, or its address, if that has the method Parameters.
func sourceOf(v reflect.Value) parameterSource {
	if v.Kind() == reflect.Struct && v.CanAddr() {
		v = v.Addr()
	}
	if v.Kind() == reflect.Interface || !v.Type().Implements(reflect.TypeFor[parameterSource]()) || promotesParameters(v.Type()) {
		return nil
	}
	if v.Kind() == reflect.Pointer { // This also reaches a pointer in an unexported field.
		v = reflect.NewAt(v.Type().Elem(), v.UnsafePointer())
	}
	if !v.CanInterface() {
		return nil
	}
	return v.Interface().(parameterSource)
}

// promotesParameters reports whether a type embeds one with the method Parameters. That field has been walked, and may be nil or left out.
func promotesParameters(t reflect.Type) bool {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t.Kind() == reflect.Struct && slices.ContainsFunc(slices.Collect(t.Fields()), func(f reflect.StructField) bool {
		return f.Anonymous && f.Type.Implements(reflect.TypeFor[parameterSource]())
	})
}

func (w *walker) walkInside(v reflect.Value, path string) {
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface:
		if v.Type() == tensorType {
			w.add(path, (*tenon.Tensor)(v.UnsafePointer()))
		} else {
			w.walk(v.Elem(), path)
		}
	case reflect.Slice, reflect.Array:
		for i := range v.Len() {
			w.walk(v.Index(i), join(path, strconv.Itoa(i)))
		}
	case reflect.Map:
		entries := map[string][]reflect.Value{} // Different keys may print alike.
		for key, value := range v.Seq2() {
			name := fmt.Sprint(key)
			entries[name] = append(entries[name], value)
		}
		for _, name := range sortedNames(entries) {
			for _, value := range entries[name] {
				w.walk(value, join(path, name))
			}
		}
	case reflect.Struct:
		if v.Type().PkgPath() == corePath+"/onnx" { // Its fields hold caches, which are no part of the model.
			return
		}
		outer := w.inOptional
		for field, value := range v.Fields() {
			tag, optional := strings.CutSuffix(field.Tag.Get("nn"), ",optional")
			if w.inOptional = outer || optional; tag != "-" {
				w.walk(value, join(path, fieldPart(field, tag)))
			}
		}
		w.inOptional = outer
	}
}

func (w *walker) add(name string, t *tenon.Tensor) {
	if other := w.found[name]; other != nil && other != t {
		fail("Tensors", tenon.ErrArgument, "two tensors of the model are called %q; give one an `nn` tag", name)
	}
	w.found[name], w.optional[name] = t, w.inOptional
	w.inOrder = append(w.inOrder, t)
}

// mayHoldTensors skips plain data, and the insides of devices, scopes and graphs.
func mayHoldTensors(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		return t.Elem().Kind() > reflect.Complex128 && t.Elem().Kind() != reflect.String
	case reflect.Struct, reflect.Interface:
		return t.PkgPath() != corePath && t.PkgPath() != "context"
	default:
		return false
	}
}

func fieldPart(f reflect.StructField, tag string) string {
	if tag != "" || f.Anonymous && f.Type != tensorType {
		return tag
	}
	var b strings.Builder
	name := []rune(f.Name)
	for i, r := range name {
		// A word starts after a small letter or a digit, or at the last capital of a run: QKVProj.
		if i > 0 && unicode.IsUpper(r) && name[i-1] != '_' && (!unicode.IsUpper(name[i-1]) || i+1 < len(name) && unicode.IsLower(name[i+1])) {
			b.WriteByte('_')
		}
		b.WriteRune(unicode.ToLower(r))
	}
	return b.String()
}

func join(path, part string) string {
	if path == "" || part == "" {
		return cmp.Or(path, part)
	}
	return path + "." + part
}
