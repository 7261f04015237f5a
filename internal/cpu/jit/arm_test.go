package jit

import (
	"testing"

	"github.com/tenon/tenon/internal/cpu/a64"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/vector"
)

func TestCodeBeyondABranchIsRefused(t *testing.T) {
	for steps, fits := range map[int]bool{100: true, a64.BranchReach / 24: false} {
		l := NewLoop(host.NEON, vector.Float32)
		l.Operands[0] = Operand{Type: op.Float32}
		x := l.Emit(vector.Input, 0)
		v := x
		for range steps {
			v = l.Do(vector.Max, v, x)
		}
		l.Outputs = []Output{{Value: v}}
		if _, err := generate(newARM(l), l); (err == nil) != fits {
			t.Errorf("%d steps gave the error %v", steps, err)
		}
	}
}
