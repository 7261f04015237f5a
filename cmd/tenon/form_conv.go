package main

import (
	"cmp"

	"github.com/spf13/pflag"

	"github.com/tenon/tenon"
)

func convForm(flags *pflag.FlagSet) builder {
	t, windowOptions := elementTypeFlag(flags), windowFlags(flags)
	channels := flags.Int("out", 0, "the output channels (default: the input's)")
	filter := sizesFlag(flags, "filter", "the filter's height and width", 3)
	groups := flags.Int("groups", 1, "split the channels into groups")
	transposed := flags.Bool("transposed", false, "a transposed convolution")
	outputPadding := sizesFlag(flags, "output-padding", "lengthen a transposed convolution's result")
	hasBias := flags.Bool("bias", false, "add a bias")
	hasResidual := flags.Bool("residual", false, "add a residual")
	activation := activationFlag(flags, "activation", "fuse an activation")
	constant := flags.Bool("constant", false, "the filter is kept, or a parameter under Infer, and so is packed once")
	channelsLast := flags.Bool("filter-channels-last", false, "the filter is stored channels-last, not row-major")

	return func(o operands, shape []int) func() *tenon.Tensor {
		in, out, axes := shape[1], cmp.Or(*channels, shape[1]), len(shape)-2
		if *groups < 1 || in%*groups != 0 || out%*groups != 0 {
			refuse("--groups must divide both the %d input and the %d output channels, which %d does not", in, out, *groups)
		}
		convolve, filterShape := [...]convolver{o.Conv1D, o.Conv2D}[axes-1], []int{out, in / *groups}
		if *transposed {
			convolve, filterShape = [...]convolver{o.ConvTranspose1D, o.ConvTranspose2D}[axes-1], []int{in, out / *groups}
		}
		x, w := o.Zeros(t.value(), shape...), o.Zeros(t.value(), append(filterShape, perAxis("filter", *filter, axes)...)...)
		if axes == 2 {
			x = o.ChannelsLast(x)
		}
		if *channelsLast {
			w = o.ChannelsLast(w)
		}
		options := append(windowOptions(), tenon.Groups(*groups))
		options.addIf(len(*outputPadding) > 0, tenon.OutputPadding(*outputPadding...))
		if *hasResidual { // A plain call gives a tensor of the result's shape and layout.
			options = append(options, tenon.Residual(o.trainable(convolve(x, w, nil, options...))))
		}
		options.addIf(activation.name != "", activation.value())
		var bias *tenon.Tensor
		if *hasBias {
			bias = o.input(t.value(), out)
		}
		x, w = o.trainable(x), o.weight(w, *constant)
		return func() *tenon.Tensor { return convolve(x, w, bias, options...) }
	}
}

type convolver = func(x, w, bias *tenon.Tensor, options ...tenon.Option) *tenon.Tensor
