package host

import (
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

func readSystem() system {
	var s system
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

// limitByCgroup applies a container's limit, past which the kernel would kill the process.
func limitByCgroup(memory int) int {
	files := []string{"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}
	groups, _ := os.ReadFile("/proc/self/cgroup")
	for line := range strings.Lines(string(groups)) {
		if group, ok := strings.CutPrefix(strings.TrimSpace(line), "0::/"); ok {
			for ; group != "" && group != "."; group = path.Dir(group) {
				files = append(files, path.Join("/sys/fs/cgroup", group, "memory.max"))
			}
		}
	}
	for _, file := range files {
		text, _ := os.ReadFile(file)
		if limit, err := strconv.Atoi(strings.TrimSpace(string(text))); err == nil && limit > 0 {
			memory = min(memory, limit)
		}
	}
	return memory
}

// preferHugePages saves TLB misses, and most of the page faults on first use.
func preferHugePages(memory []byte) { _ = unix.Madvise(memory, unix.MADV_HUGEPAGE) }
