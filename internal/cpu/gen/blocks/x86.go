package main

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
)

// An x86File is assembly in Go's syntax, with its constants and declarations.
type x86File struct {
	code, declarations strings.Builder
	constants          []string
	labels, loops      int
}

func (f *x86File) assembly() string {
	const widestVector = 64
	var text strings.Builder
	text.WriteString("#include \"go_asm.h\"\n#include \"textflag.h\"\n")
	for i, pattern := range f.constants {
		bytes := []byte(strings.Repeat(pattern, widestVector/len(pattern)))
		text.WriteString("\n")
		for offset := 0; offset < widestVector; offset += 8 {
			fmt.Fprintf(&text, "DATA constant%d<>+%d(SB)/8, $%#016x\n", i, offset, binary.LittleEndian.Uint64(bytes[offset:]))
		}
		fmt.Fprintf(&text, "GLOBL constant%d<>(SB), RODATA|NOPTR, $%d\n", i, widestVector)
	}
	return text.String() + f.code.String()
}

// x86 is the target for AVX2 and AVX-512. AX points to the argument.
type x86 struct {
	*x86File
	level
}

var (
	// The kernels that stream have no strips, no atAhead and no fifth loop, and reuse those registers.
	x86Pointers = [...]string{
		atWeights: "SI", atUnits: "R8", atInput: "DX", atStrip: "R9", atOut: "DI", atAhead: "BX",
		atFirstWeights: "R9", atFirstUnits: "CX", atFirstInput: "R14", atFirstOut: "BX",
	}
	x86Counters = [...]string{"R10", "R11", "R12", "R13", "CX"}

	x86Mnemonics = [...]string{
		and: "VPAND", or: "VPOR", lookUp: "VPSHUFB", addBytes: "VPADDB", addFloats: "VADDPS", multiply: "VMULPS",
		multiplyAdd: "VFMADD231PS", scaleAdd: "VFMADD213PS", dotQuads: "VPDPBUSD",
		bytesLeft: "VPSLLW", bytesRight: "VPSRLW", lanesLeft: "VPSLLD", lanesRight: "VPSRLD",
		multiplyBytePairs: "VPMADDUBSW", multiplyWordPairs: "VPMADDWD", addWords: "VPADDW", addLanes: "VPADDD",
		wordsLeft: "VPSLLW", wordsRight: "VPSRLW", signedWordsRight: "VPSRAW",
	}
)

func (t *x86) emit(line string, args ...any) { fmt.Fprintf(&t.code, "\t"+line+"\n", args...) }

func (t *x86) isAVX512() bool { return t.vectorBytes == 64 }

func (t *x86) vector(v int) string {
	if t.isAVX512() {
		return fmt.Sprint("Z", v)
	}
	return fmt.Sprint("Y", v)
}

func (t *x86) spell(o operand) string {
	switch o.kind {
	case isMemory:
		return fmt.Sprintf("%d(%s)", o.offset, x86Pointers[o.base])
	case isSymbol:
		return o.symbol
	}
	return t.vector(o.register)
}

func x86Field(name string) string { return "arguments_" + name + "(AX)" }

func (t *x86) function(name string, body func()) {
	fmt.Fprintf(&t.declarations, "\nfunc %s(x arguments)\n", name)
	fmt.Fprintf(&t.code, "\nTEXT ·%s(SB), NOSPLIT, $0-arguments__size\n", name)
	t.labels = 0
	t.emit("LEAQ x+0(FP), AX")
	body()
	t.emit("VZEROUPPER")
	t.emit("RET")
}

func (t *x86) get(to pointer, field string) { t.emit("MOVQ %s, %s", x86Field(field), x86Pointers[to]) }
func (t *x86) copyPointer(to, from pointer) {
	t.emit("MOVQ %s, %s", x86Pointers[from], x86Pointers[to])
}
func (t *x86) advance(p pointer, bytes int) { t.emit("ADDQ $%d, %s", bytes, x86Pointers[p]) }

func (t *x86) advanceByField(p pointer, field string) {
	t.emit("ADDQ %s, %s", x86Field(field), x86Pointers[p])
}

func (t *x86) repeat(times any, body func()) {
	counter, label := x86Counters[t.loops], fmt.Sprint("l", t.labels)
	if field, ok := times.(string); ok {
		t.emit("MOVQ %s, %s", x86Field(field), counter)
	} else {
		t.emit("MOVQ $%d, %s", times, counter)
	}
	fmt.Fprintf(&t.code, "%s:\n", label)
	t.labels++
	t.loops++
	body()
	t.loops--
	t.emit("DECQ %s", counter)
	t.emit("JNZ %s", label)
}

func (t *x86) prefetch(at operand, nearest bool) {
	if nearest {
		t.emit("PREFETCHT0 %s", t.spell(at))
	} else {
		t.emit("PREFETCHT1 %s", t.spell(at))
	}
}

func (t *x86) unary(mnemonic string, to int, from operand) {
	t.emit("%s %s, %s", mnemonic, t.spell(from), t.vector(to))
}

func (t *x86) load(to int, from operand)           { t.unary("VMOVUPS", to, from) }
func (t *x86) store(to operand, from int)          { t.emit("VMOVUPS %s, %s", t.vector(from), t.spell(to)) }
func (t *x86) loadHalves(to int, from operand)     { t.unary("VCVTPH2PS", to, from) }
func (t *x86) loadBytes(to int, from operand)      { t.unary("VPMOVSXBD", to, from) }
func (t *x86) loadConstant(to int, pattern string) { t.load(to, t.constant(pattern)) }
func (t *x86) broadcast(to int, from operand)      { t.unary("VBROADCASTSS", to, from) }
func (t *x86) toFloat(v int)                       { t.unary("VCVTDQ2PS", v, register(v)) }
func (t *x86) zero(v int)                          { t.emit("VXORPS X%d, X%[1]d, X%[1]d", v) }

func (t *x86) loadField(to int, field string) {
	t.broadcast(to, operand{kind: isSymbol, symbol: x86Field(field)})
}

func (t *x86) constant(pattern string) operand {
	if !slices.Contains(t.constants, pattern) {
		t.constants = append(t.constants, pattern)
	}
	return operand{kind: isSymbol, symbol: fmt.Sprintf("constant%d<>(SB)", slices.Index(t.constants, pattern))}
}

func (t *x86) element(v int, from operand, index int) operand {
	from.offset += 4 * max(index, 0)
	t.broadcast(v, from)
	return register(v)
}

func (t *x86) do(op operation, to, a int, b operand) {
	t.emit("%s%s %s, %s, %s", x86Mnemonics[op], word(t.isAVX512() && (op == and || op == or), "D"), t.spell(b), t.vector(a), t.vector(to))
}

func (t *x86) shift(op operation, to int, from operand, bits int) {
	if from.kind != isRegister && !t.isAVX512() {
		t.load(to, from)
		from = register(to)
	}
	t.emit("%s $%d, %s, %s", x86Mnemonics[op], bits, t.spell(from), t.vector(to))
}
