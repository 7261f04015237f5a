package host

import (
	"unsafe"

	"golang.org/x/sys/windows"
)

func mapMemory(bytes int) (unsafe.Pointer, error) {
	address, err := windows.VirtualAlloc(0, uintptr(bytes), windows.MEM_COMMIT|windows.MEM_RESERVE, windows.PAGE_READWRITE)
	return unsafe.Add(nil, address), err
}

func unmapMemory(p unsafe.Pointer, _ int) {
	_ = windows.VirtualFree(uintptr(p), 0, windows.MEM_RELEASE)
}
