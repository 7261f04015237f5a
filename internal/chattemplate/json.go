package chattemplate

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf16"

	"github.com/ardanlabs/jinja"
)

// A jsonWriter writes values as Python's json.dumps does, which is what tojson is in transformers.
type jsonWriter struct {
	strings.Builder
	budget                  *budget
	comma, colon, indent    string
	indents, sorts, isASCII bool
}

func toJSON(b *budget, a arguments) jinja.Value {
	isASCII, _ := a.get(1, "ensure_ascii")
	sorts, _ := a.get(4, "sort_keys")
	w := &jsonWriter{budget: b, comma: ", ", colon: ": ", sorts: sorts.IsTruthy(), isASCII: isASCII.IsTruthy()}
	if width, given := a.get(2, "indent"); given {
		w.comma, w.indents, w.indent = ",", true, padding(b, width)
	}
	if separators, given := a.get(3, "separators"); given {
		w.comma, w.colon = textOf(itemsOf(separators)[0]), textOf(itemsOf(separators)[1])
	}
	w.write(a.values[0], 0)
	return jinja.NewString(w.String())
}

func (w *jsonWriter) write(value jinja.Value, depth int) {
	switch {
	case value.IsString():
		w.writeString(value.AsString())
	case value.IsNone():
		w.WriteString("null")
	case value.IsBool(), value.IsNumber():
		w.WriteString(strings.ToLower(value.String()))
	case value.IsList():
		items := value.AsList().Items
		w.writeItems("[", "]", len(items), depth, func(i int) { w.write(items[i], depth+1) })
	case value.IsDict():
		keys := value.AsDict().OrderedKeys()
		if w.sorts {
			slices.Sort(keys)
		}
		w.writeItems("{", "}", len(keys), depth, func(i int) {
			w.writeString(keys[i])
			w.WriteString(w.colon)
			w.write(value.AsDict().Data[keys[i]], depth+1)
		})
	default:
		refuse("tojson cannot write %s", value)
	}
}

func (w *jsonWriter) writeItems(opener, closer string, count, depth int, item func(int)) {
	newLine := func(depth int) {
		if w.budget.allow(w.Len() + depth*len(w.indent)); w.indents {
			w.WriteString("\n" + strings.Repeat(w.indent, depth))
		}
	}
	w.WriteString(opener)
	for i := range count {
		if i > 0 {
			w.WriteString(w.comma)
		}
		newLine(depth + 1)
		item(i)
	}
	if count > 0 {
		newLine(depth)
	}
	w.WriteString(closer)
}

func (w *jsonWriter) writeString(text string) {
	w.WriteByte('"')
	for _, c := range text {
		if i := strings.IndexRune("\"\\\b\f\n\r\t", c); i >= 0 {
			w.WriteString(`\` + `"\bfnrt`[i:i+1])
		} else if c < ' ' || c > '~' && w.isASCII {
			for _, unit := range utf16.AppendRune(nil, c) {
				fmt.Fprintf(w, `\u%04x`, unit)
			}
		} else {
			w.WriteRune(c)
		}
	}
	w.WriteByte('"')
}
