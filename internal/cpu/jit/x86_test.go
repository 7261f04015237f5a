package jit

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// disassemble returns objdump's text for each instruction, in Intel's syntax.
func disassemble(t *testing.T, code []byte) (lines []string) {
	t.Helper()
	if help, _ := exec.Command("objdump", "--help").Output(); !strings.Contains(string(help), "i386:x86-64") {
		t.Skip("needs GNU objdump for x86-64")
	}
	file := filepath.Join(t.TempDir(), "code")
	if err := os.WriteFile(file, code, 0o600); err != nil {
		t.Fatal(err)
	}
	text, err := exec.Command("objdump", "-D", "-b", "binary", "-m", "i386:x86-64", "-M", "intel", "--no-show-raw-insn", file).Output()
	if err != nil {
		t.Fatal(err)
	}
	for _, match := range regexp.MustCompile(`(?m)^ *[0-9a-f]+:\t(?:\{e?vex\} |rex(?:\.\w+)? )?(.*)$`).FindAllStringSubmatch(string(text), -1) {
		lines = append(lines, strings.Join(strings.Fields(match[1]), " "))
	}
	return lines
}

// A listing is code with a pattern for each instruction's text.
type listing struct {
	assembler
	want []string
}

func (l *listing) expect(name string, operands ...string) {
	mnemonic, _, _ := strings.Cut(name, " ")
	l.want = append(l.want, "^"+mnemonic+" "+strings.Join(operands, ",")+"$")
}

func (l *listing) check(t *testing.T) {
	t.Helper()
	got := disassemble(t, l.code)
	for i, want := range l.want {
		if i >= len(got) || !regexp.MustCompile(want).MatchString(got[i]) {
			t.Fatalf("instruction %d is %q, want %q", i, got[min(i, len(got)-1)], want)
		}
	}
}

var generalNames = strings.Fields("rax rcx rdx rbx rsp rbp rsi rdi r8 r9 r10 r11 r12 r13 r14 r15")

// addresses has the bases that x86 encodes apart, and offsets of each length.
var addresses = map[string]operand{
	"[rdx]": memoryAt(rdx, 0), "[r12]": memoryAt(12, 0), "[r13+0x0]": memoryAt(13, 0), "[rdi+0x40]": memoryAt(rdi, 64),
	"[rbx+rsi*4+0x80]": {memory: true, base: rbx, index: rsi, scale: 4, offset: 128},
	"[r15+r8*8-0x2]":   {memory: true, base: 15, index: r8, scale: 8, offset: -2},
	"[r13+rcx*1+0x0]":  {memory: true, base: 13, index: rcx, scale: 1},
}

func memoryPattern(text string) string { return `(\w+ PTR )?` + regexp.QuoteMeta(text) }

func vectorPattern(r int) string { return fmt.Sprint("[xyz]mm", r) }

func TestVectorInstructions(t *testing.T) {
	special := []string{"bzhi", "kmovw", "kmovw to", "vmovd", "vmovmskps"}
	for _, evex := range []bool{false, true} {
		l, bytes, registers := listing{assembler: assembler{evex: evex}}, 32, [][3]int{{1, 10, 7}, {14, 3, 9}}
		if evex {
			bytes, registers = 64, [][3]int{{1, 26, 15}, {30, 3, 17}, {13, 12, 31}}
		}
		for _, name := range slices.Sorted(maps.Keys(opcodes)) {
			form := opcodes[name].form
			if slices.Contains(special, name) || evex && form&onlyVEX != 0 || !evex && form&onlyEVEX != 0 {
				continue
			}
			for _, r := range registers {
				in := instruction{name: name, bytes: bytes, reg: r[0], with: r[1], rm: register(r[2]), imm: 0x50}
				if !regexp.MustCompile("^(vmovnt|vmovs[sd]|vmaskmov)").MatchString(name) {
					l.addVector(in, vectorPattern(r[2]))
				}
				for text, address := range addresses {
					if in.rm = address; form&(shiftsLeft|shiftsRight) == 0 {
						l.addVector(in, memoryPattern(text))
					}
				}
			}
		}
		l.check(t)
	}
}

func (l *listing) addVector(in instruction, rm string) {
	form, operands := opcodes[in.name].form, []string{vectorPattern(in.reg)}
	if l.evex && strings.Contains(in.name, "cmp") {
		in.reg, operands[0] = scratchMask, "k2"
	}
	if in.name == "vmovss" || in.name == "vmovsd" {
		in.bytes = 16
	}
	if form&threeOperands == 0 {
		in.with = 0
	} else {
		operands = append(operands, vectorPattern(in.with))
	}
	if operands = append(operands, rm); form&reversed != 0 {
		slices.Reverse(operands)
	}
	if in.name == "vblendvps" {
		operands = append(operands, vectorPattern(in.imm>>4))
	} else if form&immediate != 0 {
		operands = append(operands, "0x50")
	}
	l.encode(in)
	l.expect(in.name, operands...)
}

func TestMasksAndWidths(t *testing.T) {
	l := listing{assembler: assembler{evex: true}}
	for text, in := range map[string]instruction{
		"vmovdqu8 xmm20{k1}{z},XMMWORD PTR [rbx]": {name: "vmovdqu8", bytes: 16, reg: 20, rm: memoryAt(rbx, 0), mask: 1, zeroing: true},
		"vmovdqu16 YMMWORD PTR [rbx]{k1},ymm3":    {name: "vmovdqu16 to", bytes: 32, reg: 3, rm: memoryAt(rbx, 0), mask: 1},
		"vblendmpd zmm1{k2},zmm2,zmm3":            {name: "vblendmpd", bytes: 64, reg: 1, with: 2, rm: register(3), mask: 2},
		"bzhi eax,ecx,r8d":                        {name: "bzhi", reg: rax, rm: register(rcx), with: r8},
		"kmovw k2,eax":                            {name: "kmovw", reg: 2, rm: register(rax)},
		"kmovw eax,k2":                            {name: "kmovw to", reg: rax, rm: register(2)},
		"vmovd xmm14,ecx":                         {name: "vmovd", bytes: 16, reg: 14, rm: register(rcx)},
		"vmovmskps eax,ymm14":                     {name: "vmovmskps", bytes: 32, reg: rax, rm: register(14)},
	} {
		l.encode(in)
		l.want = append(l.want, "^"+regexp.QuoteMeta(text)+"$")
	}
	l.check(t)
}

func TestGeneralInstructions(t *testing.T) {
	var l listing
	for name, g := range generalOpcodes {
		for text, address := range addresses {
			const argument = 11
			operands := []string{memoryPattern(text)}
			reg := generalNames[argument] + map[int]string{8: "b", 16: "w", 32: "d"}[g.bits]
			switch {
			case g.immediate > 0:
				operands = append(operands, "0xb")
			case strings.HasSuffix(name, "to"):
				operands = append(operands, reg)
			case g.digit == takesRegister:
				operands = slices.Insert(operands, 0, reg)
			}
			l.general(name, address, argument)
			l.expect(name, operands...)
		}
	}
	l.check(t)
}

func TestJumpsAndConstants(t *testing.T) {
	var l listing
	l.skip(ifBelow, func() {
		l.constant(1)
		l.encode(instruction{name: "vroundps", bytes: 32, rm: l.constant(2), imm: 3})
	})
	l.jumpBack(ifNotZero, 6)
	l.jumpAlways(0)
	l.code = l.finish()
	l.want = []string{"^jb 0x10$", `^vroundps ymm0,YMMWORD PTR \[rip.*\],0x3 # 0x80$`, "^jne 0x6$", "^jmp 0x0$", "^ret"}
	if l.check(t); l.code[0x80] != 2 {
		t.Errorf("the second constant starts with %d, want 2", l.code[0x80])
	}
}
