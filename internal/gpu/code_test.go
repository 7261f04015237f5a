package gpu

import (
	"strings"
	"sync"
	"testing"

	"github.com/tenon/tenon/internal/backend"
)

// markedKernel returns a small kernel in a variant that nothing else compiles.
func markedKernel(t *testing.T, d *device, mark string) (k kernel) {
	d.inspect = func(planned kernel, _ []any) error {
		k = planned
		return nil
	}
	planAll(t, d, addScalar(256))
	d.inspect, k.defines["MARK"] = nil, t.Name()+mark
	return k
}

func planOf(t *testing.T, b *builder, k kernel) *backend.Plan {
	b.launch(k, blocksOf(32, 32))
	plan, err := b.finish()
	if err != nil {
		t.Fatal(err)
	}
	return plan
}

func TestOnlyAPlanThatIsUsedCompiles(t *testing.T) {
	d := planningDevice(t, 75)
	used, unused := markedKernel(t, d, "used"), markedKernel(t, d, "unused")
	plan := planOf(t, &builder{device: d}, used)
	planOf(t, &builder{device: d}, unused)
	var waiting sync.WaitGroup
	for range 4 {
		waiting.Go(func() {
			if err := plan.WaitForCode(); err != nil {
				t.Error(err)
			}
		})
	}
	waiting.Wait()
	if !cubins.has(used.cubinKey(d.Arch)) || cubins.has(unused.cubinKey(d.Arch)) {
		t.Error("the plan that was waited for must compile, and no other")
	}
}

func TestAPlanKeepsTheDefinesThatItWasGiven(t *testing.T) {
	d := planningDevice(t, 75)
	k := markedKernel(t, d, "first")
	plan, want := planOf(t, &builder{device: d}, k), k.variant()
	k.defines["MARK"] = "second"
	if got := plan.Code.(*code).launches[0].kernel.variant(); got != want {
		t.Errorf("the plan would compile\n%s\nand not\n%s", got, want)
	}
}

func TestACompileErrorReachesEveryRun(t *testing.T) {
	d := planningDevice(t, 75)
	plan := planOf(t, &builder{device: d}, kernel{file: "absent.cu", name: "absent"})
	plan.StartCompiling()
	for _, err := range []error{plan.WaitForCode(), plan.Run(nil, nil)} {
		if err == nil || !strings.Contains(err.Error(), "absent.cu") {
			t.Errorf("got the error %v, want one that names the file", err)
		}
	}
}
