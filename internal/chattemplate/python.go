package chattemplate

// This file has the filters and methods that need a bound, or where the library's results are not Python's.

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/ardanlabs/jinja"
)

// arguments holds those of a helper. For a filter or a method, the first is the value that it works on.
type arguments struct {
	values []jinja.Value
	named  map[string]jinja.Value
}

// get returns an argument by its place or its name, and reports whether it is there and is not None.
func (a arguments) get(place int, name string) (jinja.Value, bool) {
	value := a.named[name]
	if place < len(a.values) {
		value = a.values[place]
	}
	return value, !value.IsUndefined() && !value.IsNone()
}

func (a arguments) text(place int, name string) string {
	value, _ := a.get(place, name)
	return textOf(value)
}

func (a arguments) integer(place int, name string, otherwise int) int {
	if value, given := a.get(place, name); given {
		return integer(value)
	}
	return otherwise
}

func integer(value jinja.Value) int {
	if !value.IsInt() {
		refuse("it uses %.50s where a whole number is needed", value)
	}
	return int(value.AsInt())
}

func textOf(value jinja.Value) string {
	if value.IsString() {
		return value.AsString()
	} else if value.IsUndefined() {
		return ""
	}
	return value.String()
}

func itemsOf(value jinja.Value) []jinja.Value {
	switch {
	case value.IsList():
		return value.AsList().Items
	case value.IsDict():
		return stringList(value.AsDict().Keys).AsList().Items
	}
	return stringList(strings.Split(textOf(value), "")).AsList().Items
}

func stringList(texts []string) jinja.Value { return jinja.FromGoValue(texts) }

// isSpace is Python's test, which takes in four control characters that Go's does not.
func isSpace(c rune) bool { return unicode.IsSpace(c) || c >= 0x1c && c <= 0x1f }

type function func(*budget, arguments) jinja.Value

var stringMethods = map[string]function{
	"strip": stripping(strings.TrimFunc), "lstrip": stripping(strings.TrimLeftFunc), "rstrip": stripping(strings.TrimRightFunc),
	"startswith": matching(strings.HasPrefix), "endswith": matching(strings.HasSuffix),
	"split": split, "rsplit": splitFromRight, "find": find, "replace": replace, "format": format, "join": joinMethod,
}

var filters = map[string]function{
	"trim": stripping(strings.TrimFunc), "replace": replace, "join": join, "indent": indent, "tojson": toJSON,
	"string": func(_ *budget, a arguments) jinja.Value { return jinja.NewString(textOf(a.values[0])) },
}

func init() { filters["map"] = mapItems } // It reads the table itself.

func stripping(trim func(string, func(rune) bool) string) function {
	return func(_ *budget, a arguments) jinja.Value {
		strips := isSpace
		if characters, given := a.get(1, "chars"); given {
			set := map[rune]bool{}
			for _, c := range textOf(characters) {
				set[c] = true
			}
			strips = func(c rune) bool { return set[c] }
		}
		return jinja.NewString(trim(a.text(0, ""), strips))
	}
}

func matching(has func(text, part string) bool) function {
	return func(_ *budget, a arguments) jinja.Value {
		if len(a.values) != 2 {
			refuse("startswith and endswith are supported with one argument")
		}
		parts := a.values[1:]
		if parts[0].IsList() {
			parts = parts[0].AsList().Items
		}
		return jinja.NewBool(slices.ContainsFunc(parts, func(part jinja.Value) bool { return has(a.text(0, ""), textOf(part)) }))
	}
}

// pieces cuts a string at every separator, and says how many cuts are wanted.
func pieces(b *budget, a arguments) (all []string, separator string, cuts int) {
	text, cuts := a.text(0, ""), a.integer(2, "maxsplit", -1)
	if _, given := a.get(1, "sep"); given {
		if separator = a.text(1, "sep"); separator == "" {
			refuse("split has an empty separator")
		}
		b.allowRepeats(strings.Count(text, separator), valueOverhead)
		all = strings.Split(text, separator)
	} else if all = strings.FieldsFunc(text, isSpace); cuts >= 0 {
		refuse("split with maxsplit needs a separator")
	}
	if cuts < 0 || cuts >= len(all)-1 {
		cuts = -1
	}
	return all, separator, cuts
}

func split(b *budget, a arguments) jinja.Value {
	all, separator, cuts := pieces(b, a)
	if cuts >= 0 {
		all = append(all[:cuts], strings.Join(all[cuts:], separator))
	}
	return stringList(all)
}

func splitFromRight(b *budget, a arguments) jinja.Value {
	all, separator, cuts := pieces(b, a)
	if kept := len(all) - cuts; cuts >= 0 {
		all = append([]string{strings.Join(all[:kept], separator)}, all[kept:]...)
	}
	return stringList(all)
}

func find(_ *budget, a arguments) jinja.Value {
	if len(a.values) != 2 {
		refuse("find is supported with one argument")
	} else if before, _, found := strings.Cut(a.text(0, ""), a.text(1, "")); found {
		return jinja.NewInt(int64(len([]rune(before))))
	}
	return jinja.NewInt(-1)
}

func replace(b *budget, a arguments) jinja.Value {
	text, old, replacement := a.text(0, ""), a.text(1, "old"), a.text(2, "new")
	b.allowRepeats(strings.Count(text, old), len(replacement))
	return jinja.NewString(strings.Replace(text, old, replacement, a.integer(3, "count", -1)))
}

var fieldPattern = regexp.MustCompile(`\{\{|\}\}|\{[^{}]*\}`)

func format(b *budget, a arguments) jinja.Value {
	fields, size := maps.Collect(maps.All(a.named)), 0
	for i, value := range a.values[1:] {
		fields[fmt.Sprint(i)] = value
	}
	unnamed := 0
	return jinja.NewString(fieldPattern.ReplaceAllStringFunc(a.text(0, ""), func(field string) string {
		name := field[1 : len(field)-1]
		if field[0] == field[1] {
			return field[:1]
		} else if name == "" {
			name = fmt.Sprint(unnamed)
			unnamed++
		}
		value, found := fields[name]
		if !found {
			refuse("format does not support the field %.50s", field)
		}
		text := textOf(value)
		size += len(text)
		b.allow(size)
		return text
	}))
}

func joinItems(b *budget, items []jinja.Value, separator string) jinja.Value {
	b.allowRepeats(len(items), len(separator))
	var texts []string
	for _, item := range items {
		texts = append(texts, textOf(item))
	}
	return jinja.NewString(strings.Join(texts, separator))
}

func join(b *budget, a arguments) jinja.Value {
	items := a.values[0]
	if attribute, given := a.get(2, "attribute"); given {
		items = attributes(items, textOf(attribute), jinja.Undefined())
	}
	return joinItems(b, itemsOf(items), a.text(1, "d"))
}

func joinMethod(b *budget, a arguments) jinja.Value {
	return joinItems(b, itemsOf(a.values[1]), a.text(0, ""))
}

func attributes(list jinja.Value, name string, otherwise jinja.Value) jinja.Value {
	var values []jinja.Value
	for _, item := range itemsOf(list) {
		if values = append(values, otherwise); item.IsDict() && item.AsDict().Has(name) {
			values[len(values)-1] = item.AsDict().Data[name]
		}
	}
	return jinja.NewList(values)
}

func mapItems(b *budget, a arguments) jinja.Value {
	if attribute, given := a.named["attribute"]; given {
		return attributes(a.values[0], textOf(attribute), a.named["default"])
	}
	name := a.text(1, "")
	filter := filters[name]
	if filter == nil || name == "map" {
		refuse("map does not support the filter %.50q", name)
	}
	var results []jinja.Value
	for _, item := range itemsOf(a.values[0]) {
		results = append(results, b.charge(filter(b, arguments{append([]jinja.Value{item}, a.values[2:]...), a.named})))
	}
	return jinja.NewList(results)
}

// padding reads a width, or the string that is to be used in place of so many spaces.
func padding(b *budget, width jinja.Value) string {
	if width.IsString() {
		return width.AsString()
	}
	b.allowRepeats(integer(width), 1)
	return strings.Repeat(" ", max(integer(width), 0))
}

func indent(b *budget, a arguments) jinja.Value {
	lines, pad := strings.Split(a.text(0, ""), "\n"), "    "
	if width, given := a.get(1, "width"); given {
		pad = padding(b, width)
	}
	b.allowRepeats(len(lines), len(pad))
	first, _ := a.get(2, "first")
	blank, _ := a.get(3, "blank")
	for i, line := range lines {
		if i == 0 && first.IsTruthy() || i > 0 && (line != "" || blank.IsTruthy()) {
			lines[i] = pad + line
		}
	}
	return jinja.NewString(strings.Join(lines, "\n"))
}

func (b *budget) times(a arguments) jinja.Value {
	x, y := a.values[0], a.values[1]
	if y.IsString() || y.IsList() {
		x, y = y, x
	}
	switch {
	case x.IsString():
		b.allowRepeats(integer(y), len(x.AsString()))
		return b.charge(jinja.NewString(strings.Repeat(x.AsString(), max(integer(y), 0))))
	case x.IsList():
		b.allowRepeats(integer(y), b.sizeOf(x, 0))
		return b.charge(jinja.NewList(slices.Repeat(x.AsList().Items, max(integer(y), 0))))
	}
	return jinja.NewInt(int64(integer(x) * integer(y)))
}

func remainder(a arguments) jinja.Value {
	x, y := integer(a.values[0]), integer(a.values[1])
	return jinja.NewInt(int64((x%y + y) % y))
}
