package lower

import (
	"fmt"
	"math"
	"math/bits"

	"github.com/tenon/tenon"
)

func init() {
	define("Pack", pack)
	define("Unpack", unpack)
	markOnHost("always", "Pack", "Unpack")
}

// A packing says how a row of codes lies in a row of words. Each group of codes is
// the digits of one number, and those numbers follow each other, lowest bit first.
type packing struct {
	radix               uint64
	group               int
	groupBits, wordBits int
}

func (c *call) packing(word tenon.DType) packing {
	p := packing{radix: uint64(c.integer("radix")), group: c.integer("group_size"), wordBits: 8 * word.Size()}
	if word != tenon.Uint8 && word != tenon.Uint32 {
		c.fail("the words must be uint8 or uint32, not %v", word)
	} else if c.Has("bits") == c.Has("radix") || c.Has("radix") != c.Has("group_size") {
		c.fail("it needs either bits, or both radix and group_size")
	} else if c.Has("bits") {
		p.radix, p.group = 1<<c.integer("bits"), 1
	}
	numbers := uint64(1)
	for range p.group {
		if numbers > math.MaxInt64/p.radix {
			c.fail("a group of %d codes in the radix %d does not fit in int64", p.group, p.radix)
		}
		numbers *= p.radix
	}
	p.groupBits = bits.Len64(numbers - 1)
	return p
}

func (p packing) words(codes int) int {
	return ceilDiv(sizeTimes(ceilDiv(codes, p.group), p.groupBits), p.wordBits)
}

func pack(c *call) *tensor {
	x, word := c.x(0), c.elementType(c.integer("output_type"))
	axis, p := c.axis(c.integer("axis"), x.Rank()), c.packing(word)
	return c.mapRows(x, axis, word, p.words(x.Dim(axis)), p.pack)
}

func unpack(c *call) *tensor {
	x, count := c.x(0), c.ints(1)[0]
	axis, p := c.axis(c.integer("axis"), x.Rank()), c.packing(x.Type())
	if count < 0 || p.words(count) != x.Dim(axis) {
		c.fail("%d words do not hold %d codes", x.Dim(axis), count)
	}
	return c.mapRows(x, axis, tenon.Uint8, count, p.unpack)
}

func (p packing) pack(codes, words []uint32) error {
	clear(words)
	for first, at := 0, 0; first < len(codes); first += p.group {
		var number uint64
		for i := min(first+p.group, len(codes)) - 1; i >= first; i-- {
			if uint64(codes[i]) >= p.radix {
				return fmt.Errorf("the code %d is not below %d", codes[i], p.radix)
			}
			number = number*p.radix + uint64(codes[i])
		}
		for range p.groupBits {
			words[at/p.wordBits] |= uint32(number&1) << (at % p.wordBits)
			number, at = number>>1, at+1
		}
	}
	return nil
}

func (p packing) unpack(words, codes []uint32) error {
	for first, at := 0, 0; first < len(codes); first += p.group {
		var number uint64
		for bit := range p.groupBits {
			number |= uint64(words[at/p.wordBits]>>(at%p.wordBits)&1) << bit
			at++
		}
		for i := first; i < first+p.group; i, number = i+1, number/p.radix {
			if i < len(codes) {
				codes[i] = uint32(number % p.radix)
			}
		}
		if number != 0 {
			return fmt.Errorf("a group holds more than %d digits in the radix %d", p.group, p.radix)
		}
	}
	return nil
}

// mapRows has f turn each row of x along an axis into one of another length, on the host. The result has the type t.
func (c *call) mapRows(x *tensor, axis int, t tenon.DType, length int, f func(from, to []uint32) error) *tensor {
	x = c.Transpose(c.as(x, tenon.Uint32), axis, -1)
	width := x.Dim(-1)
	y := c.fillOnHost(tenon.Uint32, append(x.Shape()[:x.Rank()-1], length), func(in []tenon.Buffer, out tenon.Buffer) error {
		for from, to := tenon.Elements[uint32](in[0]), tenon.Elements[uint32](out); len(to) > 0; from, to = from[width:], to[length:] {
			if err := f(from[:width], to[:length]); err != nil {
				return err
			}
		}
		return nil
	}, x)
	return c.as(c.Transpose(y, axis, -1), t)
}
