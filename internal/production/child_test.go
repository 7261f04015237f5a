package production

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"testing"
)

const childVariable = "TENON_TEST_CHILD"

// children are what this binary does in place of its tests, again and again, when it is started as a child.
var children = map[string]func(args []string) error{"spin": func([]string) error { return nil }, "write": writeAsChild}

func TestMain(m *testing.M) {
	if role := os.Getenv(childVariable); role != "" {
		beChild(children[role])
	}
	cache, err := os.MkdirTemp("", "tenon-test")
	if err != nil {
		panic(err)
	}
	defer func() { _ = os.RemoveAll(cache) }()
	_ = os.Setenv("TENON_CACHE", cache)
	m.Run()
}

func beChild(work func([]string) error) {
	go func() { // A parent that dies closes the pipe.
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}()
	for {
		if err := work(os.Args[1:]); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
	}
}

// startChild returns a function that kills the child and waits for it. The end of the test does so too.
func startChild(t testing.TB, role string, args ...string) (kill func()) {
	t.Helper()
	if runtime.GOARCH == "wasm" {
		t.Skip("there are no processes")
	}
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	child := exec.Command(self, args...)
	child.Env, child.Stderr = append(os.Environ(), childVariable+"="+role), os.Stderr
	if _, err := child.StdinPipe(); err != nil {
		t.Fatal(err)
	}
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	kill = func() {
		_ = child.Process.Kill()
		_ = child.Wait()
	}
	t.Cleanup(kill)
	return kill
}
