package host

import (
	"flag"
	"slices"
	"testing"
)

var wantedISA = flag.String("isa", "", "the level that this processor is known to have")

// An emulator's tests would pass on portable Go if detection failed.
func TestDetection(t *testing.T) {
	if *wantedISA == "" {
		t.Skip("needs -isa")
	}
	if got := detectISA().String(); got != *wantedISA {
		t.Errorf("detected %s, want %s", got, *wantedISA)
	}
}

func TestLevelsStayInTheirArchitecture(t *testing.T) {
	for _, want := range [][]ISA{{Generic}, {Generic, NEON}, {Generic, NEON, NEONDot}, {Generic, AVX2}, {Generic, AVX2, AVX512, AVX512VNNI, AVX512BF16}} {
		if got := levelsUpTo(slices.Max(want)); !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}

func TestCap(t *testing.T) {
	for _, c := range []struct {
		best ISA
		name string
		want ISA
	}{
		{NEONDot, "", NEONDot}, {NEONDot, "generic", Generic}, {NEONDot, " NEON ", NEON}, {NEON, "neon-dot", NEON}, {NEONDot, "avx2", NEONDot},
		{AVX512, "avx2", AVX2}, {AVX2, "avx512", AVX2}, {AVX512, "neon", Generic}, {Generic, "neon", Generic},
	} {
		if got, err := capISA(c.best, c.name); got != c.want || err != nil {
			t.Errorf("%q caps %v at %v (%v), want %v", c.name, c.best, got, err, c.want)
		}
	}
}
