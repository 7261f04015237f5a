package a64

import (
	"debug/elf"
	"encoding/binary"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestAgainstGNUAssembler(t *testing.T) {
	assembler, err := exec.LookPath("aarch64-linux-gnu-as")
	if err != nil {
		t.Skip("needs the GNU assembler for arm64")
	}
	var lines []string
	var words []uint32
	random := rand.New(rand.NewPCG(1, 2))
	for name, f := range forms() {
		for draw := range 64 {
			args := make([]int, len(f.fields))
			for i, field := range f.fields {
				between := field.least + field.step*random.IntN((field.most-field.least)/field.step+1)
				args[i] = []int{field.least, field.most, between}[min(draw, 2)]
			}
			lines, words = append(lines, Text(name, args...)), append(words, Encode(name, args...))
		}
	}
	path := filepath.Join(t.TempDir(), "code.o")
	command := exec.Command(assembler, "-march=armv8.2-a+dotprod", "-o", path)
	command.Stdin = strings.NewReader(strings.Join(lines, "\n") + "\n")
	if output, err := command.CombinedOutput(); err != nil {
		t.Fatalf("%v: %.2000s", err, output)
	}
	object, err := elf.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = object.Close() }()
	code, err := object.Section(".text").Data()
	if err != nil || len(code) != 4*len(words) {
		t.Fatalf("%d instructions gave %d bytes: %v", len(words), len(code), err)
	}
	for i, got := range words {
		if want := binary.LittleEndian.Uint32(code[4*i:]); got != want {
			t.Fatalf("%s is %#08x, want %#08x", lines[i], got, want)
		}
	}
}

func TestWhatCannotBeEncodedPanics(t *testing.T) {
	for name, args := range map[string][]int{
		"fadd.16b": {0, 1, 2}, "fadd.4s": {0, 1}, "fmla.4s lane": {0, 1, 2, 4}, "smlal.4s lane": {0, 1, 16, 0},
		"ldr.q": {0, 1, 8}, "ushr.4s": {0, 1, 0}, "b.eq": {BranchReach},
	} {
		t.Run(name, func(t *testing.T) {
			defer func() { _ = recover() }()
			t.Errorf("%v gave %#08x", args, Encode(name, args...))
		})
	}
}
