package main

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tenon/tenon/internal/cpu/host"
)

func TestInfoSaysWhenExecutableMemoryIsDenied(t *testing.T) {
	const child = "TENON_TEST_DENY_EXECUTABLE"
	if isa, err := host.ChooseISA(); err != nil || isa == host.Generic {
		t.Skip("this instruction set compiles nothing")
	}
	if os.Getenv(child) == "" { // The denial cannot be undone, so it needs a process of its own.
		process := exec.Command(os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
		process.Env = append(os.Environ(), child+"=1")
		if output, err := process.CombinedOutput(); err != nil {
			t.Errorf("%v\n%s", err, output)
		} else if strings.Contains(string(output), "SKIP") {
			t.Skipf("%s", output)
		}
		return
	}
	if r := objects[infoReport](t, succeed(t, "", "info --json"))[0]; r.Interpreted != "" || r.MemoryBytes <= 0 {
		t.Errorf("before the denial, got %+v", r)
	}
	if err := unix.Prctl(unix.PR_SET_MDWE, unix.PR_MDWE_REFUSE_EXEC_GAIN, 0, 0, 0); err != nil {
		t.Skip("this kernel cannot deny executable memory: ", err)
	}
	has(t, succeed(t, "", "info"), "needs executable memory", "times slower", "MemoryDenyWriteExecute")
}
