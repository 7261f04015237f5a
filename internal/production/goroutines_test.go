package production

import (
	"runtime"
	"strings"
	"testing"
	"time"
)

// libraryGoroutines returns the stack of each goroutine that the library started.
func libraryGoroutines() (stacks []string) {
	dump := make([]byte, 4<<20)
	for stack := range strings.SplitSeq(string(dump[:runtime.Stack(dump, true)]), "\n\n") {
		if strings.Contains(stack, "tenon/tenon") && !strings.Contains(stack, "tenon/internal/production") && !strings.Contains(stack, "main.main()") {
			stacks = append(stacks, stack)
		}
	}
	return stacks
}

// eventually fails with the complaint if it lasts. It is patient enough for any host.
func eventually(t *testing.T, complaint func() string) {
	t.Helper()
	for giveUp := time.Now().Add(time.Minute); ; time.Sleep(time.Millisecond) {
		text := complaint()
		if text == "" {
			return
		} else if time.Now().After(giveUp) {
			t.Fatal(text)
		}
	}
}
