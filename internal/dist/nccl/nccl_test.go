package nccl

import (
	"testing"

	"github.com/tenon/tenon/internal/gpu/driver"
	"github.com/tenon/tenon/internal/need"
)

func TestKernelCompiles(t *testing.T) {
	if _, err := driver.LoadNVRTC(); err != nil {
		need.Missing(t, need.Headers, err)
	}
	t.Setenv("TENON_CACHE", t.TempDir())
	for _, arch := range []int{75, 90} {
		if _, err := compileKernel(arch); err != nil {
			t.Errorf("sm_%d: %v", arch, err)
		}
	}
}
