// Package encode spells in bytes the instructions that Go's assembler lacks.
package encode

import (
	"fmt"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/ir"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// An Instruction is machine code, with its spelling in Go's operand order.
type Instruction struct {
	Text  string
	Bytes []byte
}

const map0F38, registerMode = 2, 3 << 6

// VDPBF16PS adds to each float32 of sum the products of the two bfloat16 in the
// same lane of a and b. All three are 512-bit registers.
func VDPBF16PS(a, b, sum reg.Physical) Instruction {
	const opcode = 0x52
	return Instruction{
		Text:  fmt.Sprintf("VDPBF16PS %s, %s, %s", a.Asm(), b.Asm(), sum.Asm()),
		Bytes: evex512(map0F38, prefixF3, opcode, number(sum), number(b), number(a)),
	}
}

func number(r reg.Physical) byte { return byte(r.PhysicalIndex()) }

// evex512 encodes an unmasked W0 instruction on three registers, named after the
// fields that hold them. The prefix stores its register bits inverted.
func evex512(opcodeMap, prefix, opcode, regField, vvvv, rm byte) []byte {
	const fixedBit, length512 = 1 << 2, 2 << 5
	inverted := func(register, bit, position byte) byte { return ^register >> bit & 1 << position }
	return []byte{
		0x62,
		inverted(regField, 3, 7) | inverted(rm, 4, 6) | inverted(rm, 3, 5) | inverted(regField, 4, 4) | opcodeMap,
		^vvvv&15<<3 | fixedBit | prefix,
		length512 | inverted(vvvv, 4, 3),
		opcode,
		registerMode | regField&7<<3 | rm&7,
	}
}

// Emit adds the instruction to the current function. Avo cannot see which
// registers it uses, so that function must pick its vector registers itself.
func (in Instruction) Emit(c *build.Context) { c.Instruction(&ir.Instruction{Opcode: in.Line()}) }

// Line returns the instruction as a line of Go's assembly.
func (in Instruction) Line() string {
	text := ""
	for i, b := range in.Bytes {
		if i > 0 {
			text += "; "
		}
		text += "BYTE " + operand.U8(b).Asm()
	}
	return text + " // " + in.Text
}
