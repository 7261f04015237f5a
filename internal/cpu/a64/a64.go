// Package a64 encodes arm64 instructions, for the run-time assembler and for the
// generators: Go's assembler cannot spell most of NEON's arithmetic.
//
// An instruction's name is its mnemonic, the shape of its vectors (the wide one
// where they differ), and a word for its variant: "fmla.4s lane". Arguments are
// numbers, in Arm's order, with the destination first.
package a64

import "fmt"

// A form is an instruction with holes for its arguments.
type form struct {
	syntax string // GNU's
	bits   uint32
	fields []field
}

// A field takes the multiples of step from least to most.
type field struct {
	least, most, step int
	place             func(value int) int
}

// Encode returns an instruction's word. It panics on one that does not exist.
func Encode(name string, args ...int) uint32 {
	f, ok := forms()[name]
	if !ok || len(args) != len(f.fields) {
		panic(fmt.Sprintf("a64: there is no %q of %d arguments", name, len(args)))
	}
	word := f.bits
	for i, field := range f.fields {
		if v := args[i]; v < field.least || v > field.most || v%field.step != 0 {
			panic(fmt.Sprintf("a64: argument %d of %q cannot be %d", i, name, v))
		}
		word |= uint32(field.place(args[i]))
	}
	return word
}

// Text spells an instruction as the GNU assembler reads it.
func Text(name string, args ...int) string {
	values := make([]any, len(args))
	for i, v := range args {
		values[i] = v
	}
	return fmt.Sprintf(forms()[name].syntax, values...)
}

// Shape ends the name of an instruction on whole vectors of elements with so many bytes.
func Shape(bytes int) string { return [...]string{1: ".16b", 2: ".8h", 4: ".4s", 8: ".2d"}[bytes] }

// Width ends the name of a load or a store of so many bytes.
func Width(bytes int) string {
	return [...]string{1: ".b", 2: ".h", 4: ".s", 8: ".d", 16: ".q"}[bytes]
}
