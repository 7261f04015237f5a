package encode

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/mmcloughlin/avo/reg"
)

func TestKnownBytes(t *testing.T) {
	for _, c := range []struct {
		got  Instruction
		want []byte
	}{
		{VDPBF16PS(reg.Z3, reg.Z2, reg.Z1), []byte{0x62, 0xf2, 0x6e, 0x48, 0x52, 0xcb}},
		{VDPBF16PS(reg.Z28, reg.Z29, reg.Z30), []byte{0x62, 0x02, 0x16, 0x40, 0x52, 0xf4}},
	} {
		if !bytes.Equal(c.got.Bytes, c.want) {
			t.Errorf("%s is % x, want % x", c.got.Text, c.got.Bytes, c.want)
		}
	}
}

func TestAgainstObjdump(t *testing.T) {
	if targets, err := exec.Command("objdump", "--info").Output(); err != nil || !bytes.Contains(targets, []byte("elf64-x86-64")) {
		t.Skip("needs GNU objdump for x86-64")
	}
	z := func(i int) reg.Physical { return reg.Vector.Lookup(reg.Index(i), reg.S512) }
	var code []byte
	var want []string
	for i := range 32 * 32 * 32 {
		a, b, sum := i%32, i/32%32, i/32/32
		code = append(code, VDPBF16PS(z(a), z(b), z(sum)).Bytes...)
		want = append(want, fmt.Sprintf("%%zmm%d,%%zmm%d,%%zmm%d", a, b, sum))
	}
	path := filepath.Join(t.TempDir(), "code")
	if err := os.WriteFile(path, code, 0o600); err != nil {
		t.Fatal(err)
	}
	listing, err := exec.Command("objdump", "-D", "-b", "binary", "-m", "i386:x86-64", path).Output()
	if err != nil {
		t.Fatal(err)
	}
	got := regexp.MustCompile(`vdpbf16ps +(\S+)`).FindAllSubmatch(listing, -1)
	if len(got) != len(want) {
		t.Fatalf("objdump found %d instructions, want %d", len(got), len(want))
	}
	for i := range want {
		if string(got[i][1]) != want[i] {
			t.Fatalf("objdump reads %s as %s", want[i], got[i][1])
		}
	}
}
