package main

import (
	"slices"

	"github.com/spf13/pflag"

	"github.com/tenon/tenon"
)

var forms = []form{
	{
		name: "matmul", shape: "MxNxK", short: "A product of [M, K] and [K, N]; a Linear layer is --transpose b", ranks: []int{3}, define: matmulForm,
		examples: []string{
			"1024x1024x1024", "1024x1024x1024 --type bfloat16 --transpose b --bias --activation gelu-tanh --save",
			"512x512x64 --batch 8x12 --backward", "128x1536x384 --type int8 --constant",
		},
	},
	{
		name: "conv", shape: "NxCxHxW", short: "A convolution of channels-last images, or of NxCxL", ranks: []int{3, 4}, define: convForm,
		examples: []string{"8x64x56x56 --out 128 --filter 3 --padding 1", "8x128x32x32 --out 64 --filter 4 --stride 2 --transposed --backward"},
	},
	{
		name: "pool", shape: "NxCxHxW", short: "Max or average pooling of channels-last images", ranks: []int{4}, define: poolForm,
		examples: []string{"128x32x28x28 --window 2", "8x64x112x112 --window 3 --stride 2 --padding 1 --average"},
	},
	{
		name: "gather", shape: "SHAPE", short: "A gather along one axis", define: gatherForm,
		examples: []string{"50257x768 --indices 16384", "256x4096x128 --axis 1 --indices 2048 --backward"},
	},
	{
		name: "reduce", shape: "SHAPE", short: "A sum, a mean or an extreme over some axes", define: reduceForm,
		examples: []string{"4096x4096 --axes 0", "8x64x56x56 --op max --axes 2,3"},
	},
	{
		name: "softmax", shape: "SHAPE", short: "A softmax along one axis", define: softmaxForm,
		examples: []string{"4096x1024", "8x1000x49 --axis 1 --log"},
	},
	{
		name: "cross-entropy", shape: "NxCLASSES", short: "The cross-entropy of logits and labels", ranks: []int{2, 3, 4, 5}, define: crossEntropyForm,
		examples: []string{"4096x50257 --backward"},
	},
	{
		name: "gate", shape: "SHAPE", short: "The range-shift gate", define: gateForm,
		examples: []string{"1048576 --type bfloat16"},
	},
	{
		name: "block-linear", shape: "MxNxK", short: "A product of [M, K] and block-quantised weights of [N, K]", ranks: []int{3}, define: blockLinearForm,
		examples: []string{"1x4096x4096 --format Q8_0 --residual", "512x8192x2048 --normed --gated --activation silu", "1x2048x2048 --join 512,512 --format Q4_K,Q4_K,Q6_K"},
	},
	{
		name: "block-gather", shape: "ROWSxCOLUMNS", short: "A gather of rows from block-quantised weights", ranks: []int{2}, define: blockGatherForm,
		examples: []string{"128256x2048 --format Q6_K --indices 512"},
	},
	{
		name: "cached-attention", shape: "SEQUENCESxTOKENSxHEADSxWIDTH", short: "Attention of new tokens over a cache", ranks: []int{4}, define: cachedAttentionForm,
		examples: []string{"1x1x32x128 --key-heads 8 --capacity 8192 --rotated", "1x512x4x256 --key-heads 1 --window 512 --normed --type bfloat16 --cache-type bfloat16"},
	},
}

var integerTypes = []tenon.DType{tenon.Int8, tenon.Uint8, tenon.Int16, tenon.Uint16, tenon.Int32, tenon.Uint32, tenon.Int64, tenon.Uint64}

// An optionList gathers the options that flags ask for.
type optionList []tenon.Option

func (l *optionList) addIf(wanted bool, option tenon.Option) {
	if wanted {
		*l = append(*l, option)
	}
}

// windowFlags adds what convolution and pooling share, and returns what reads it.
func windowFlags(flags *pflag.FlagSet) func() optionList {
	stride := sizesFlag(flags, "stride", "the window's step: one value, or one for each axis")
	padding := sizesFlag(flags, "padding", "one value, one for each axis, or top, left, bottom and right")
	dilation := sizesFlag(flags, "dilation", "the distance between taps")
	return func() (options optionList) {
		options.addIf(len(*stride) > 0, tenon.Stride(*stride...))
		options.addIf(len(*padding) > 0, tenon.Padding(*padding...))
		options.addIf(len(*dilation) > 0, tenon.Dilation(*dilation...))
		return options
	}
}

// perAxis repeats a single size for each spatial axis.
func perAxis(flag string, given sizes, axes int) []int {
	if len(given) == 1 {
		return slices.Repeat(given, axes)
	}
	if len(given) != axes {
		refuse("--%s takes one size, or one for each of the %d spatial axes, not %s", flag, axes, given.String())
	}
	return given
}

// refuse ends the scope as a misused operator does.
func refuse(format string, args ...any) {
	panic(&tenon.Error{Op: "flags", Kind: tenon.ErrArgument, Err: usagef(format, args...)})
}

func poolForm(flags *pflag.FlagSet) builder {
	t, windowOptions := elementTypeFlag(flags), windowFlags(flags)
	window := sizesFlag(flags, "window", "the window's height and width", 2)
	average := flags.Bool("average", false, "take the average, not the maximum")
	ceil := flags.Bool("ceil", false, "let a last window hang over the end")
	exclude := flags.Bool("exclude-padding", false, "average the real inputs alone")
	return func(o operands, shape []int) func() *tenon.Tensor {
		x, size, options := o.trainable(o.ChannelsLast(o.Zeros(t.value(), shape...))), perAxis("window", *window, 2), windowOptions()
		options.addIf(*ceil, tenon.CeilMode())
		options.addIf(*exclude, tenon.ExcludePadding())
		pool := o.MaxPool2D
		if *average {
			pool = o.AvgPool2D
		}
		return func() *tenon.Tensor { return pool(x, size[0], size[1], options...) }
	}
}

func indexTypeFlag(flags *pflag.FlagSet) *choice[tenon.DType] {
	return typeFlag(flags, "index-type", "int64", "the type of the indices", tenon.Int32, tenon.Int64)
}

func gatherForm(flags *pflag.FlagSet) builder {
	t, indexType := elementTypeFlag(flags, integerTypes...), indexTypeFlag(flags)
	axis := flags.Int("axis", 0, "the axis to pick from")
	indexShape := sizesFlag(flags, "indices", "the shape of the indices", 1024)
	wrap := flags.Bool("wrap", false, "let negative indices count from the end")
	matchOuter := flags.Bool("match-outer", false, "give each position before the axis its own indices")
	return func(o operands, shape []int) func() *tenon.Tensor {
		data, indices := o.input(t.value(), shape...), o.Zeros(indexType.value(), *indexShape...)
		var options optionList
		options.addIf(*wrap, tenon.WrapNegative())
		options.addIf(*matchOuter, tenon.MatchOuter())
		return func() *tenon.Tensor { return o.Gather(data, indices, *axis, options...) }
	}
}

func reduceForm(flags *pflag.FlagSet) builder {
	type reduction = func(*tenon.Scope, *tenon.Tensor, ...int) *tenon.Tensor
	alongOneAxis := func(find func(*tenon.Scope, *tenon.Tensor, int) *tenon.Tensor) reduction {
		return func(s *tenon.Scope, x *tenon.Tensor, axes ...int) *tenon.Tensor {
			if len(axes) != 1 {
				refuse("argmax and argmin take one axis in --axes, not %d", len(axes))
			}
			return find(s, x, axes[0])
		}
	}
	t, axes := elementTypeFlag(flags, integerTypes...), sizesFlag(flags, "axes", "the axes to reduce (default: all)")
	reduce := choiceFlag(flags, "op", "sum", "the reduction", map[string]reduction{
		"sum": (*tenon.Scope).Sum, "mean": (*tenon.Scope).Mean, "max": (*tenon.Scope).Max, "min": (*tenon.Scope).Min,
		"argmax": alongOneAxis((*tenon.Scope).ArgMax), "argmin": alongOneAxis((*tenon.Scope).ArgMin),
	})
	return func(o operands, shape []int) func() *tenon.Tensor {
		x := o.input(t.value(), shape...)
		return func() *tenon.Tensor { return reduce.value()(o.Scope, x, *axes...) }
	}
}

func softmaxForm(flags *pflag.FlagSet) builder {
	t := elementTypeFlag(flags)
	axis := flags.Int("axis", -1, "the axis that sums to 1")
	logarithm := flags.Bool("log", false, "take the logarithm")
	return func(o operands, shape []int) func() *tenon.Tensor {
		x, softmax := o.input(t.value(), shape...), o.Softmax
		if *logarithm {
			softmax = o.LogSoftmax
		}
		return func() *tenon.Tensor { return softmax(x, *axis) }
	}
}

func crossEntropyForm(flags *pflag.FlagSet) builder {
	t, indexType := elementTypeFlag(flags), indexTypeFlag(flags)
	return func(o operands, shape []int) func() *tenon.Tensor {
		logits, labels := o.input(t.value(), shape...), o.Zeros(indexType.value(), slices.Concat(shape[:1], shape[2:])...)
		return func() *tenon.Tensor { return o.CrossEntropy(logits, labels) }
	}
}

func gateForm(flags *pflag.FlagSet) builder {
	t := elementTypeFlag(flags)
	return func(o operands, shape []int) func() *tenon.Tensor {
		x := o.input(t.value(), shape...)
		return func() *tenon.Tensor { return o.Gate(x) }
	}
}
