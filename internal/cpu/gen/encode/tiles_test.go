package encode

import (
	"bytes"
	"debug/elf"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mmcloughlin/avo/reg"
)

func TestTilesAgainstGNUAssembler(t *testing.T) {
	if help, err := exec.Command("as", "--help").Output(); err != nil || !bytes.Contains(help, []byte("amx_tile")) {
		t.Skip("needs GNU as 2.36 or later for x86-64")
	}
	var source strings.Builder
	var instructions []Instruction
	add := func(in Instruction, format string, args ...any) {
		instructions = append(instructions, in)
		fmt.Fprintf(&source, format+"\n", args...)
	}
	names := strings.Fields("rax rcx rdx rbx rsp rbp rsi rdi r8 r9 r10 r11 r12 r13 r14 r15")
	general := func(i int) reg.Physical { return reg.GeneralPurpose.Lookup(reg.Index(i), reg.S64) }
	add(TILERELEASE(), "tilerelease")
	for base, name := range names {
		add(LDTILECFG(general(base)), "ldtilecfg (%%%s)", name)
		for i := range 8 * len(names) {
			if tile, stride := Tile(i%8), i/8; names[stride] != "rsp" {
				address := fmt.Sprintf("(%%%s,%%%s,1)", name, names[stride])
				add(TILELOADD(general(base), general(stride), tile), "tileloadd %s, %%tmm%d", address, tile)
				add(TILELOADDT1(general(base), general(stride), tile), "tileloaddt1 %s, %%tmm%d", address, tile)
				add(TILESTORED(tile, general(base), general(stride)), "tilestored %%tmm%d, %s", tile, address)
			}
		}
	}
	for i := range 8 * 8 * 8 {
		if b, a, sums := Tile(i%8), Tile(i/8%8), Tile(i/64); a != b && a != sums && b != sums {
			add(TILEZERO(sums), "tilezero %%tmm%d", sums)
			for name, encode := range map[string]func(b, a, sums Tile) Instruction{"tdpbf16ps": TDPBF16PS, "tdpbssd": TDPBSSD, "tdpbusd": TDPBUSD} {
				add(encode(b, a, sums), "%s %%tmm%d, %%tmm%d, %%tmm%d", name, b, a, sums)
			}
		}
	}
	code := assemble(t, source.String())
	for _, in := range instructions {
		if !bytes.HasPrefix(code, in.Bytes) {
			t.Fatalf("%s is % x, want % x", in.Text, in.Bytes, code[:min(len(code), len(in.Bytes))])
		}
		code = code[len(in.Bytes):]
	}
}

func assemble(t *testing.T, source string) []byte {
	path := filepath.Join(t.TempDir(), "code.o")
	command := exec.Command("as", "--64", "-o", path)
	command.Stdin = strings.NewReader(source)
	if output, err := command.CombinedOutput(); err != nil {
		t.Fatalf("%v: %.2000s", err, output)
	}
	object, err := elf.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = object.Close() }()
	code, err := object.Section(".text").Data()
	if err != nil {
		t.Fatal(err)
	}
	return code
}
