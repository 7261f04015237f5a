package gpu

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"math"
	"reflect"
	"sync"
	"testing"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/gpu/driver"
	"github.com/tenon/tenon/internal/need"
)

var sharedGPU = sync.OnceValues(func() (backend.Backend, error) { return Open(0) })

// openGPU returns the first GPU, which all tests share, or skips.
func openGPU(t testing.TB) *device {
	t.Helper()
	gpu, err := sharedGPU()
	if err != nil {
		need.Missing(t, need.GPU, err)
	}
	return gpu.(*device)
}

// chips are the GPUs for which every kernel must compile.
var chips = map[int]driver.Properties{
	75: {Name: "T4", Arch: 75, Multiprocessors: 40, SharedBytes: 64 << 10, L2Bytes: 4 << 20},
	80: {Name: "A100", Arch: 80, Multiprocessors: 108, SharedBytes: 163 << 10, L2Bytes: 40 << 20},
	90: {Name: "H100", Arch: 90, Multiprocessors: 132, SharedBytes: 227 << 10, L2Bytes: 50 << 20},
}

// planningDevice returns a device that plans with no GPU.
func planningDevice(t testing.TB, arch int) *device {
	t.Helper()
	if _, err := driver.LoadNVRTC(); err != nil {
		need.Missing(t, need.Headers, err)
	}
	return &device{Properties: chips[arch]}
}

// parameterSizes reads the sizes of a kernel's parameters from the notes in its cubin.
func parameterSizes(cubin []byte, name string) (map[int]int, error) {
	cubin = bytes.Clone(cubin)
	binary.LittleEndian.PutUint32(cubin[20:], uint32(elf.EV_CURRENT)) // CUDA 12 puts its own version there.
	file, err := elf.NewFile(bytes.NewReader(cubin))
	if err != nil {
		return nil, err
	}
	section := file.Section(".nv.info." + name)
	if section == nil {
		return nil, fmt.Errorf(`there is no extern "C" kernel called %s`, name)
	}
	notes, err := section.Data()
	const sizedNote, parameterNote = 4, 0x17
	sizes := map[int]int{}
	for len(notes) >= 4 {
		length := 4
		if notes[0] == sizedNote {
			length += int(binary.LittleEndian.Uint16(notes[2:]))
		}
		if notes[1] == parameterNote {
			sizes[int(binary.LittleEndian.Uint16(notes[8:]))] = int(binary.LittleEndian.Uint32(notes[12:]) >> 18)
		}
		notes = notes[length:]
	}
	return sizes, err
}

func checkArguments(k kernel, cubin []byte, args []any) error {
	sizes, err := parameterSizes(cubin, k.name)
	if err != nil {
		return err
	}
	if len(sizes) != len(args) {
		return fmt.Errorf("%s takes %d arguments, and gets %d", k.name, len(sizes), len(args))
	}
	for i, arg := range args {
		value := reflect.ValueOf(arg)
		size := int(value.Type().Size())
		switch v := arg.(type) {
		case ref:
			size = 8
		case tensorMap:
			size = driver.TensorMapBytes
		case scalar:
			size = v.as.Size()
		case int:
			if sizes[i] == 4 && v >= math.MinInt32 && v <= math.MaxInt32 {
				size = 4
			}
		}
		if value.Kind() == reflect.Slice {
			size = value.Len() * int(value.Type().Elem().Size())
		}
		if size != sizes[i] {
			return fmt.Errorf("parameter %d of %s has %d bytes, and gets the %T %[4]v", i, k.name, sizes[i], arg)
		}
	}
	return nil
}
