package main

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/tenon/tenon"
)

// sizes is a flag such as 8x3x32x32. Commas and × also separate.
type sizes []int

func (s *sizes) Set(text string) error {
	*s = nil
	for field := range strings.SplitSeq(strings.NewReplacer("x", ",", "X", ",", "×", ",").Replace(text), ",") {
		n, err := strconv.Atoi(strings.TrimSpace(field))
		if err != nil {
			return fmt.Errorf("%q is not a list of whole numbers, such as 128x64", text)
		}
		*s = append(*s, n)
	}
	return nil
}

func (s *sizes) String() string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint([]int(*s)), "[]"), " ", "x")
}

func (*sizes) Type() string { return "sizes" }

func sizesFlag(flags *pflag.FlagSet, name, usage string, preset ...int) *sizes {
	value := sizes(preset)
	flags.Var(&value, name, usage)
	return &value
}

// A choice is a flag that names one of some values. Its name is empty until there is one.
type choice[T any] struct {
	name   string
	values map[string]T
}

func (c *choice[T]) Set(text string) error {
	if _, ok := c.values[strings.ToLower(text)]; !ok {
		return fmt.Errorf("it must be one of %s", c.names())
	}
	c.name = strings.ToLower(text)
	return nil
}

func (c *choice[T]) names() string  { return strings.Join(slices.Sorted(maps.Keys(c.values)), ", ") }
func (c *choice[T]) value() T       { return c.values[c.name] }
func (c *choice[T]) String() string { return c.name }
func (*choice[T]) Type() string     { return "name" }

func choiceFlag[T any](flags *pflag.FlagSet, name, preset, usage string, values map[string]T) *choice[T] {
	c := &choice[T]{name: preset, values: values}
	flags.Var(c, name, usage+": "+c.names())
	return c
}

var floatTypes = []tenon.DType{tenon.Float16, tenon.BFloat16, tenon.Float32, tenon.Float64}

func typeFlag(flags *pflag.FlagSet, name, preset, usage string, types ...tenon.DType) *choice[tenon.DType] {
	named := map[string]tenon.DType{}
	for _, t := range types {
		named[t.String()] = t
	}
	return choiceFlag(flags, name, preset, usage, named)
}

// elementTypeFlag is --type, for the float types and some others.
func elementTypeFlag(flags *pflag.FlagSet, others ...tenon.DType) *choice[tenon.DType] {
	return typeFlag(flags, "type", "float32", "the element type", slices.Concat(floatTypes, others)...)
}

func activationFlag(flags *pflag.FlagSet, name, usage string) *choice[tenon.Activation] {
	return choiceFlag(flags, name, "", usage, map[string]tenon.Activation{
		"relu": tenon.ReLU, "gelu": tenon.GELU, "gelu-tanh": tenon.GELUTanh, "silu": tenon.SiLU,
	})
}

// A workspaceCap is a flag such as 64MiB, held as a policy's MaxWorkspace.
type workspaceCap int

var byteUnits = map[string]float64{
	"": 1, "b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9,
	"k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30,
}

func (w *workspaceCap) Set(text string) error {
	number := strings.TrimRight(strings.ToLower(text), "kmgib")
	unit, known := byteUnits[strings.ToLower(text)[len(number):]]
	count, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	if bytes := count * unit; err == nil && known && bytes >= 0 && bytes < math.MaxInt {
		if *w = workspaceCap(bytes); *w == 0 {
			*w = tenon.NoWorkspace
		}
		return nil
	}
	return fmt.Errorf("%q is not a number of bytes, such as 0, 4096 or 64MiB", text)
}

func (w *workspaceCap) String() string { return strconv.Itoa(max(int(*w), 0)) }
func (*workspaceCap) Type() string     { return "bytes" }
