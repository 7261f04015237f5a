package host

import (
	"fmt"
	"io/fs"
	"math"
	"os"
	"path"
	"strconv"
	"strings"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"golang.org/x/sys/unix"
)

func readSystem() system {
	s := system{quota: processorQuota(os.DirFS("/"))}
	cpuinfo, _ := os.ReadFile("/proc/cpuinfo")
	first, _, _ := strings.Cut(string(cpuinfo), "\n\n")
	for line := range strings.Lines(first) {
		key, value, _ := strings.Cut(line, ":")
		switch strings.TrimSpace(key) {
		case "model name":
			s.processor = strings.TrimSpace(value)
		case "cpu family", "model", "cache size", "CPU implementer", "CPU part":
			s.model += strings.TrimSpace(value) + " "
		}
	}
	var info unix.Sysinfo_t
	if unix.Sysinfo(&info) == nil {
		s.memory = limitByCgroup(int(info.Totalram) * int(info.Unit))
	}
	return s
}

// limitByCgroup applies the limits of the process's control group and of those
// above it. Past the hard one the kernel kills the process, and past memory.high it stalls it.
func limitByCgroup(memory int) int {
	if hard, err := memlimit.FromCgroup(); err == nil && hard > 0 {
		memory = int(min(uint64(memory), hard))
	}
	return min(memory, memoryHigh(os.DirFS("/")))
}

// memoryHigh returns the least memory.high, or math.MaxInt. Only version 2 has that limit, and memlimit does not read it.
func memoryHigh(root fs.FS) int {
	return leastLimit(root, "memory.high", func(text string) int {
		bytes, _ := strconv.Atoi(strings.TrimSpace(text))
		return bytes
	})
}

// processorQuota returns the least cpu.max in processors, rounded up, or math.MaxInt. GOMAXPROCS follows
// the quota too, but reads only the process's own group, and never goes below 2.
func processorQuota(root fs.FS) int {
	return leastLimit(root, "cpu.max", func(text string) int {
		var quota, period int
		if _, err := fmt.Sscan(text, &quota, &period); err != nil || period <= 0 {
			return 0
		}
		return (quota + period - 1) / period
	})
}

// leastLimit reads a file of the process's control group, of version 2, and of each group above it.
// It returns the least positive value that parse finds, or math.MaxInt.
func leastLimit(root fs.FS, file string, parse func(string) int) int {
	least := math.MaxInt
	groups, _ := fs.ReadFile(root, "proc/self/cgroup")
	for line := range strings.Lines(string(groups)) {
		group, isVersion2 := strings.CutPrefix(strings.TrimSpace(line), "0::")
		for more := isVersion2; more; group, more = path.Dir(group), group != path.Dir(group) {
			text, _ := fs.ReadFile(root, path.Join("sys/fs/cgroup", group, file))
			if limit := parse(string(text)); limit > 0 {
				least = min(least, limit)
			}
		}
	}
	return least
}

// preferHugePages saves TLB misses, and most of the page faults on first use.
func preferHugePages(memory []byte) { _ = unix.Madvise(memory, unix.MADV_HUGEPAGE) }

// yieldThread lets the system run another thread on this core, if one is waiting.
func yieldThread() { unix.RawSyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0) }
