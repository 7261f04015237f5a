package encode

import (
	"fmt"

	"github.com/mmcloughlin/avo/reg"
)

// A Tile is one of AMX's eight registers.
type Tile byte

func (t Tile) String() string { return fmt.Sprint("TMM", byte(t)) }

// The prefixes that tell apart instructions with one opcode.
const (
	noPrefix = iota
	prefix66
	prefixF3
	prefixF2
)

// LDTILECFG sets the tiles' shapes from the 64 bytes at an address, and clears the tiles.
func LDTILECFG(address reg.Physical) Instruction {
	const noIndex = 4
	return Instruction{fmt.Sprintf("LDTILECFG (%s)", address.Asm()), vexMemory(noPrefix, 0x49, 0, number(address), noIndex)}
}

// TILERELEASE puts the tiles back in their first state, which a switch of threads or a signal need not save.
func TILERELEASE() Instruction {
	return Instruction{"TILERELEASE", vexRegisters(noPrefix, 0x49, 0, 0, 0)}
}

// TILEZERO clears a tile.
func TILEZERO(t Tile) Instruction {
	return Instruction{fmt.Sprint("TILEZERO ", t), vexRegisters(prefixF2, 0x49, t, 0, 0)}
}

// TILELOADD loads rows that lie stride bytes apart.
func TILELOADD(base, stride reg.Physical, t Tile) Instruction {
	return load("TILELOADD", prefixF2, base, stride, t)
}

// TILELOADDT1 is TILELOADD for rows that are not worth keeping in the L1 cache.
func TILELOADDT1(base, stride reg.Physical, t Tile) Instruction {
	return load("TILELOADDT1", prefix66, base, stride, t)
}

func load(name string, prefix byte, base, stride reg.Physical, t Tile) Instruction {
	return Instruction{fmt.Sprintf("%s (%s)(%s*1), %v", name, base.Asm(), stride.Asm(), t), vexMemory(prefix, 0x4b, t, number(base), number(stride))}
}

// TILESTORED stores rows stride bytes apart.
func TILESTORED(t Tile, base, stride reg.Physical) Instruction {
	return Instruction{fmt.Sprintf("TILESTORED %v, (%s)(%s*1)", t, base.Asm(), stride.Asm()), vexMemory(prefixF3, 0x4b, t, number(base), number(stride))}
}

// TDPBF16PS adds a·b, both of bfloat16, to float32 sums.
func TDPBF16PS(b, a, sums Tile) Instruction { return product("TDPBF16PS", prefixF3, 0x5c, b, a, sums) }

// TDPBSSD adds a·b, both of int8, to int32 sums.
func TDPBSSD(b, a, sums Tile) Instruction { return product("TDPBSSD", prefixF2, 0x5e, b, a, sums) }

// TDPBUSD is TDPBSSD for an a of uint8.
func TDPBUSD(b, a, sums Tile) Instruction { return product("TDPBUSD", prefix66, 0x5e, b, a, sums) }

func product(name string, prefix, opcode byte, b, a, sums Tile) Instruction {
	return Instruction{fmt.Sprintf("%s %v, %v, %v", name, b, a, sums), vexRegisters(prefix, opcode, sums, b, a)}
}

// vex starts a 128-bit W0 instruction of the map 0F38. The prefix stores its register bits inverted.
func vex(prefix, opcode, vvvv, base, index byte) []byte {
	const lowRegField = 1 << 7
	return []byte{0xc4, lowRegField | ^index>>3&1<<6 | ^base>>3&1<<5 | map0F38, ^vvvv&15<<3 | prefix, opcode}
}

func vexRegisters(prefix, opcode byte, regField, vvvv, rm Tile) []byte {
	return append(vex(prefix, opcode, byte(vvvv), 0, 0), registerMode|byte(regField)<<3|byte(rm))
}

// vexMemory encodes the address base + index. The bases BP and R13 need a displacement, and an address without an index needs no SIB byte.
func vexMemory(prefix, opcode byte, regField Tile, base, index byte) []byte {
	const hasSIB, needsDisplacement, byteDisplacement = 4, 5, 1 << 6
	address := []byte{byte(regField)<<3 | hasSIB, index&7<<3 | base&7}
	if index == hasSIB && base&7 != hasSIB {
		address = []byte{byte(regField)<<3 | base&7}
	}
	if base&7 == needsDisplacement {
		address[0] |= byteDisplacement
		address = append(address, 0)
	}
	return append(vex(prefix, opcode, 0, base, index), address...)
}
