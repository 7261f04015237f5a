package jit

import (
	"encoding/binary"

	"github.com/tenon/tenon/internal/cpu/a64"
)

// An armAssembler collects instructions, and the constants that follow them.
type armAssembler struct {
	code      []uint32
	branches  []armBranch
	literals  []armLiteral
	constants [][armBytes]byte
	known     map[[armBytes]byte]int
}

// Branches and literals are encoded last, when their distances are known. Places count instructions.
type (
	armBranch struct {
		name       string
		at, target int
	}
	armLiteral struct{ at, register, constant int }
)

func (a *armAssembler) do(name string, args ...int) {
	a.code = append(a.code, a64.Encode(name, args...))
}

func (a *armAssembler) jumpBack(branch string, target int) {
	a.branches, a.code = append(a.branches, armBranch{branch, len(a.code), target}), append(a.code, 0)
}

// skip jumps over body if a branch is taken.
func (a *armAssembler) skip(branch string, body func()) {
	at := len(a.code)
	a.code = append(a.code, 0)
	body()
	a.branches = append(a.branches, armBranch{branch, at, len(a.code)})
}

func (a *armAssembler) loadConstant(register int, bytes [armBytes]byte) {
	if a.known == nil {
		a.known = map[[armBytes]byte]int{}
	}
	if _, ok := a.known[bytes]; !ok {
		a.known[bytes], a.constants = len(a.constants), append(a.constants, bytes)
	}
	a.literals, a.code = append(a.literals, armLiteral{len(a.code), register, a.known[bytes]}), append(a.code, 0)
}

// finish returns nil if the code is too long for its branches.
func (a *armAssembler) finish() (memory []byte) {
	for a.do("ret"); 4*len(a.code)%armBytes != 0; {
		a.do("ret")
	}
	if 4*len(a.code)+armBytes*len(a.constants) >= a64.BranchReach {
		return nil
	}
	for _, b := range a.branches {
		a.code[b.at] = a64.Encode(b.name, 4*(b.target-b.at))
	}
	for _, l := range a.literals {
		a.code[l.at] = a64.Encode("ldr.q literal", l.register, 4*(len(a.code)-l.at)+armBytes*l.constant)
	}
	for _, word := range a.code {
		memory = binary.LittleEndian.AppendUint32(memory, word)
	}
	for _, constant := range a.constants {
		memory = append(memory, constant[:]...)
	}
	return memory
}
