package host

import "golang.org/x/sys/unix"

func readSystem() system {
	processor, _ := unix.Sysctl("machdep.cpu.brand_string")
	memory, _ := unix.SysctlUint64("hw.memsize")
	return system{processor: processor, memory: int(memory)}
}

func preferHugePages([]byte) {}

func yieldThread() {}
