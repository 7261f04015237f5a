// Package blockformat describes the formats that store weights in blocks of
// small integer codes, and widens them to float32.
package blockformat

// A Format is one way to store a block of consecutive values of a row. The block is made of
// groups, and a value is its group's scale times its code, plus the group's minimum if there is one.
type Format struct {
	Name        string
	GGUFType    uint32 // the format's number in a GGUF file
	Length      int    // values in a block
	Bytes       int    // bytes in a block
	GroupLength int    // values that share a scale
	HasMinima   bool
	// Unpack reads the block at the start of data. It sets only the parts of b that the format uses.
	Unpack func(b *Block, data []byte)
}

// A Block holds an unpacked block of any format.
type Block struct {
	Codes          [256]int8
	Scales, Minima [16]float32 // by group
}

// Formats lists every format.
var Formats = []*Format{
	{"Q4_0", 2, 32, 18, 32, false, unpackQ40},
	{"Q4_1", 3, 32, 20, 32, true, unpackQ41},
	{"Q5_0", 6, 32, 22, 32, false, unpackQ50},
	{"Q5_1", 7, 32, 24, 32, true, unpackQ51},
	{"Q8_0", 8, 32, 34, 32, false, unpackQ80},
	{"Q2_K", 10, 256, 84, 16, true, unpackQ2K},
	{"Q3_K", 11, 256, 110, 16, false, unpackQ3K},
	{"Q4_K", 12, 256, 144, 32, true, unpackQ4K},
	{"Q5_K", 13, 256, 176, 32, true, unpackQ5K},
	{"Q6_K", 14, 256, 210, 16, false, unpackQ6K},
	{"IQ4_NL", 20, 32, 18, 32, false, unpackIQ4NL},
	{"IQ4_XS", 23, 256, 136, 32, false, unpackIQ4XS},
}

// Widen fills values, whose length is a multiple of the block's, from the blocks in data.
func (f *Format) Widen(values []float32, data []byte) {
	var b Block
	for ; len(values) > 0; values, data = values[f.Length:], data[f.Bytes:] {
		f.Unpack(&b, data)
		for group := range f.Length / f.GroupLength {
			for i := group * f.GroupLength; i < (group+1)*f.GroupLength; i++ {
				// The conversion keeps the compiler from fusing the product with the sum, which would round differently.
				values[i] = float32(b.Scales[group] * float32(b.Codes[i]))
				if f.HasMinima {
					values[i] += b.Minima[group]
				}
			}
		}
	}
}
