//go:build !noasm

package host

import (
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A grant lasts for the process's life, so the refusal needs a process of its own.
func TestSmallSignalStackFallsBack(t *testing.T) {
	if detectISA() != AMX {
		t.Skip("needs AMX")
	}
	const child = "TENON_TEST_SMALL_SIGNAL_STACK"
	if os.Getenv(child) == "" {
		command := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		command.Env = append(os.Environ(), child+"=1", "TENON_ISA=")
		if output, err := command.CombinedOutput(); err != nil {
			t.Errorf("%v: %s", err, output)
		}
		return
	}
	var isa ISA
	var err error
	withSignalStack(t, 8<<10, func() { isa, err = ChooseISA() })
	if isa != AVX512BF16 || err != nil || slices.Contains(Supported(), AMX) {
		t.Errorf("got %v and the error %v, among %v; want %v", isa, err, Supported(), AVX512BF16)
	}
	if why := WhyNoAMX(); why == nil || !strings.Contains(why.Error(), "signal stack") {
		t.Errorf("the reason is %v", why)
	}
}

// withSignalStack shortens the thread's signal stack while f runs, as a C library might.
func withSignalStack(t *testing.T, bytes uintptr, f func()) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	type stack struct{ start, flags, size uintptr }
	swap := func(next, old *stack) {
		if _, _, errno := unix.RawSyscall(unix.SYS_SIGALTSTACK, uintptr(unsafe.Pointer(next)), uintptr(unsafe.Pointer(old)), 0); errno != 0 {
			t.Fatal(errno)
		}
	}
	var own stack
	swap(nil, &own)
	swap(&stack{own.start + own.size - bytes, 0, bytes}, nil)
	defer swap(&own, nil)
	f()
}
