//go:build nocuda || !linux || android || !(amd64 || arm64)

package driver

import (
	"errors"
	"fmt"
	"runtime"
)

var errUnsupported = func() error {
	if runtime.GOOS == "linux" && (runtime.GOARCH == "amd64" || runtime.GOARCH == "arm64") {
		return errors.New("this program was built with the nocuda tag; build it without that tag to use a GPU")
	}
	return fmt.Errorf("tenon uses CUDA on linux/amd64 and linux/arm64 only, and this is %s/%s", runtime.GOOS, runtime.GOARCH)
}()

func dlopen(string) (uintptr, error) { return 0, errUnsupported }

func dlclose(uintptr) {}

func dlsym(uintptr, string) (uintptr, error) { return 0, errUnsupported }

// invoke is never reached, because no library loads.
func invoke(uintptr, ...uintptr) uintptr { panic(errUnsupported) }
