package main

// This file has the forms of the operators that language models are made of.

import (
	"cmp"
	"strings"

	"github.com/spf13/pflag"

	"github.com/tenon/tenon"
)

// endlessZeros reads as weights that are 0 in every block format.
type endlessZeros struct{}

func (endlessZeros) Read(data []byte) (int, error) {
	clear(data)
	return len(data), nil
}

func formatFlag(flags *pflag.FlagSet) *[]string {
	return flags.StringSlice("format", []string{"Q4_K"}, "the weights' format, such as Q4_0, Q8_0 or BF16: one, or one for each part")
}

// blockMatrix makes a matrix with parts of so many rows.
func blockMatrix(o operands, formats []string, columns int, rows ...int) *tenon.BlockMatrix {
	if len(formats) != 1 && len(formats) != len(rows) {
		refuse("--format takes one name, or one for each of the %d parts", len(rows))
	}
	var parts []tenon.BlockRows
	for i, count := range rows {
		parts = append(parts, tenon.BlockRows{Format: tenon.BlockFormat(strings.ToUpper(formats[i%len(formats)])), Rows: count, Data: endlessZeros{}})
	}
	return tenon.NewBlockMatrix(o.Scope, columns, parts...)
}

var activationTypes = []tenon.DType{tenon.Float32, tenon.Float16, tenon.BFloat16}

func blockLinearForm(flags *pflag.FlagSet) builder {
	formats, t := formatFlag(flags), typeFlag(flags, "type", "float32", "the input's type", activationTypes...)
	outputType := typeFlag(flags, "output-type", "", "the result's type, if not the input's", activationTypes...)
	activation := activationFlag(flags, "activation", "fuse an activation")
	joined := sizesFlag(flags, "join", "the rows of one or two more parts of the matrix, as in 512,512")
	normed := flags.Bool("normed", false, "apply an RMS norm to the input first")
	gated := flags.Bool("gated", false, "gate the result by a second part of N rows")
	exact := flags.Bool("exact", false, "do not round the input")
	biased := flags.Bool("bias", false, "add a bias")
	residual := flags.Bool("residual", false, "add a residual")
	return func(o operands, shape []int) func() *tenon.Tensor {
		m, n, k := shape[0], shape[1], shape[2]
		rows := append([]int{n}, *joined...)
		if *gated {
			rows = append(rows, n)
		}
		x, w := o.input(t.value(), m, k), blockMatrix(o, *formats, k, rows...)
		var options optionList
		options.addIf(*normed, tenon.RMSNormed(o.input(tenon.Float32, k), 1e-5))
		options.addIf(*gated, tenon.Gated())
		options.addIf(*exact, tenon.Exact())
		options.addIf(activation.name != "", activation.value())
		resultType := t.value()
		if outputType.name != "" {
			resultType = outputType.value()
			options = append(options, tenon.OutputType(resultType))
		}
		if *residual {
			options = append(options, tenon.Residual(o.input(resultType, m, w.Rows())))
		}
		var bias *tenon.Tensor
		if *biased {
			bias = o.input(tenon.Float32, w.Rows())
		}
		return func() *tenon.Tensor { return o.BlockLinear(x, w, bias, options...) }
	}
}

func blockGatherForm(flags *pflag.FlagSet) builder {
	formats, t, indexType := formatFlag(flags), typeFlag(flags, "type", "float32", "the result's type", activationTypes...), indexTypeFlag(flags)
	indexShape := sizesFlag(flags, "indices", "the shape of the indices", 1)
	return func(o operands, shape []int) func() *tenon.Tensor {
		w, indices := blockMatrix(o, *formats, shape[1], shape[0]), o.Zeros(indexType.value(), *indexShape...)
		return func() *tenon.Tensor { return o.BlockGather(w, indices, t.value()) }
	}
}

func cachedAttentionForm(flags *pflag.FlagSet) builder {
	t := typeFlag(flags, "type", "float32", "the queries' type", activationTypes...)
	cacheType := typeFlag(flags, "cache-type", "float16", "the cache's type", activationTypes...)
	keyHeads := flags.Int("key-heads", 0, "the heads of the keys and values (default: as many as the queries have)")
	capacity := flags.Int("capacity", 2048, "the positions that a sequence has room for; timing draws its length at random")
	pageLength := flags.Int("page", 64, "the positions in a page")
	window := flags.Int("window", 0, "let a query see only so many keys")
	softCap := flags.Float64("soft-cap", 0, "cap the scores")
	normed := flags.Bool("normed", false, "apply an RMS norm to each head of the queries and keys")
	rotated := flags.Bool("rotated", false, "apply a rotary embedding to the queries and keys")
	return func(o operands, shape []int) func() *tenon.Tensor {
		sequences, tokens, heads, width := shape[0], shape[1], cmp.Or(*keyHeads, shape[2]), shape[3]
		if *pageLength < 1 || *capacity < tokens {
			refuse("--page must be positive, and --capacity at least the %d new tokens", tokens)
		}
		table := make([]int32, sequences*((*capacity-1) / *pageLength + 1))
		for page := range table {
			table[page] = int32(page)
		}
		pages := func() *tenon.Tensor { return o.Zeros(cacheType.value(), len(table), heads, *pageLength, width) }
		cache := tenon.KeyValueCache{Keys: pages(), Values: pages(), Table: tenon.FromSlice(o.Scope, table, sequences, -1), Lengths: o.Zeros(tenon.Int32, sequences)}
		q, keys := o.Zeros(t.value(), shape...), o.Zeros(t.value(), sequences, tokens, heads, width)
		norm, angles := o.Zeros(tenon.Float32, width), o.Zeros(tenon.Float32, sequences, tokens, width/2)
		options := optionList{tenon.Window(*window), tenon.SoftCap(*softCap)}
		options.addIf(*normed, tenon.HeadsNormed(norm, norm, 1e-6))
		options.addIf(*rotated, tenon.Rotated(angles, angles))
		return func() *tenon.Tensor { return o.CachedAttention(q, keys, keys, cache, options...) }
	}
}
