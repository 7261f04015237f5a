package main

import (
	"encoding/binary"
	"math"
	"slices"
)

// A kernel is a function that is being written. It shares out the vector registers.
type kernel struct {
	target
	level
	taken []bool
	// halves lists the vectors of a line that the body is at work on: both, unless it is short of registers.
	halves []int
	// The first constants live in the top registers, which the body never takes.
	constants []string
	resident  int
	rehearsal bool
}

var bothHalves = []int{0, 1}

// write adds a function to a target. A rehearsal on another shows which constants the body needs, and how many registers it leaves for them.
func write(t, spare target, l level, name string, body func(*kernel)) {
	first := &kernel{target: spare, level: l, halves: bothHalves, rehearsal: true}
	spare.function(name, func() { body(first) })
	if len(first.taken) > l.registers {
		panic(name + " needs too many registers")
	}
	k := &kernel{target: t, level: l, halves: bothHalves, constants: first.constants, resident: min(len(first.constants), l.registers-len(first.taken))}
	t.function(name, func() {
		for i, pattern := range k.constants[:k.resident] {
			t.loadConstant(l.registers-1-i, pattern)
		}
		body(k)
	})
}

func (k *kernel) take() int {
	v := slices.Index(k.taken, false)
	if v < 0 {
		v, k.taken = len(k.taken), append(k.taken, false)
	}
	k.taken[v] = true
	return v
}

func (k *kernel) release(registers ...int) {
	for _, v := range registers {
		k.taken[v] = false
	}
}

// A line has a register for each of a kernel's halves.
type line []int

func (k *kernel) takeLines(count int) []line {
	lines := make([]line, count)
	for i := range lines {
		lines[i] = k.takeLine()
	}
	return lines
}

func (k *kernel) takeLine() (l line) {
	for range k.halves {
		l = append(l, k.take())
	}
	return l
}

func (k *kernel) releaseLines(lines ...line) {
	for _, l := range lines {
		k.release(l...)
	}
}

func (k *kernel) zeroLines(lines []line) {
	for _, v := range slices.Concat(lines...) {
		k.zero(v)
	}
}

// takeForElements returns the registers that element uses for each of some rows.
func (k *kernel) takeForElements(rows int) []int {
	registers := slices.Repeat([]int{k.take()}, rows)
	for i := 1; k.isARM && i < rows; i++ {
		registers[i] = k.take()
	}
	return registers
}

// pattern returns a vector that repeats some bytes.
func (k *kernel) pattern(bytes string) operand {
	if !slices.Contains(k.constants, bytes) {
		k.constants = append(k.constants, bytes)
	}
	if i := slices.Index(k.constants, bytes); i < k.resident || k.rehearsal {
		return register(k.registers - 1 - i%k.registers)
	}
	return k.constant(bytes)
}

// patternRegister is pattern for a constant that must be in a register. Ask for it before the others.
func (k *kernel) patternRegister(bytes string) int {
	o := k.pattern(bytes)
	if o.kind != isRegister {
		panic("no register is left for a constant")
	}
	return o.register
}

func lanes(bits uint32) string { return string(binary.LittleEndian.AppendUint32(nil, bits)) }

func floats(value float32) string { return lanes(math.Float32bits(value)) }
