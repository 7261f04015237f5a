//go:build unix

package production

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/devicetest"
)

func processorTime(t *testing.T) time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		t.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func TestAnIdleDeviceUsesNoCPU(t *testing.T) {
	const threads = 4
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		model, large := loadClassifier(t, dev), newRequest(1, 8, 64)
		for range 3 {
			if err := large.send(t.Context(), model); err != nil {
				t.Fatal(err)
			}
		}
		if workers := len(libraryGoroutines()); dev.Name() == "cpu" && workers < threads-1 {
			t.Fatalf("only %d workers were started, so the test shows nothing", workers)
		}
		eventually(t, func() string {
			for _, stack := range libraryGoroutines() {
				if state, _, _ := strings.Cut(stack, "\n"); !strings.Contains(state, "[sync.") && !strings.Contains(state, "[chan receive") {
					return "a goroutine is not parked: " + stack
				}
			}
			return ""
		})
		// That leaves the threads of NVIDIA's libraries. One quiet spell is enough, as a busy host cannot add to our time.
		eventually(t, func() string {
			const spell = 300 * time.Millisecond
			before := processorTime(t)
			time.Sleep(spell)
			if used := processorTime(t) - before; used > spell/100 {
				return fmt.Sprintf("the process keeps using %v of every %v", used, spell)
			}
			return ""
		})
	}, tenon.WithThreads(threads))
}
