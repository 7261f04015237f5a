package host

import (
	"fmt"
	"sync"

	"golang.org/x/sys/unix"
)

// requestTiles asks Linux to let all the process's threads use the tile registers. Those add 8 KiB to a signal's
// frame, so Linux refuses if any thread has a signal stack that is too small. Go gives each of its threads 32 KiB,
// which is enough. A smaller one can only come from a C library.
var requestTiles = sync.OnceValue(func() error {
	const requestPermission, tileData = 0x1023, 18 // ARCH_REQ_XCOMP_PERM and XFEATURE_XTILEDATA
	switch _, _, errno := unix.Syscall(unix.SYS_ARCH_PRCTL, requestPermission, tileData, 0); errno {
	case 0:
		return nil
	case unix.ENOSPC:
		return fmt.Errorf("a thread's signal stack is too small for the tile registers, so Linux refused them (%w)", errno)
	default:
		return fmt.Errorf("the system refused the tile registers (%w); they need Linux 5.16 or later, and a sandbox that allows arch_prctl", errno)
	}
})
