package gpu

import (
	"crypto/sha256"
	"embed"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/tenon/tenon/internal/diskcache"
	"github.com/tenon/tenon/internal/gpu/driver"
	"github.com/tenon/tenon/internal/op"
)

//go:embed kernels
var kernelFiles embed.FS

// A kernel is an extern "C" function in a file of the kernels folder. The file
// is compiled once for each set of defines, with all its kernels. It may
// #include "another.cuh" from that folder, and no header of the toolkit.
type kernel struct {
	file, name string
	defines    defines
}

// defines are macros, which come after the prelude. An op.DType stands for the
// prelude's name for that type, a bool for 1 or 0, and a string may span lines.
type defines map[string]any

var typeNames = [...]string{
	op.Bool: "bool", op.Int8: "i8", op.Uint8: "u8", op.Int16: "i16", op.Uint16: "u16", op.Int32: "i32", op.Uint32: "u32",
	op.Int64: "i64", op.Uint64: "u64", op.Float16: "f16", op.BFloat16: "bf16", op.Float32: "float", op.Float64: "double",
	op.Invalid: "u8", op.Bit: "u8", // so that a pointer to an absent operand, or a mask, has a type
}

func (ds defines) String() string {
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(ds)) {
		value := ds[name]
		switch v := value.(type) {
		case op.DType:
			value = typeNames[v]
		case bool:
			value = map[bool]int{true: 1}[v]
		case string:
			value = strings.ReplaceAll(v, "\n", " \\\n")
		}
		fmt.Fprintf(&text, "#define %s %v\n\n", name, value)
	}
	return text.String()
}

var includeLine = regexp.MustCompile(`^#include "(.+)"`)

// expand writes a file with its includes in place, each only once.
func expand(source *strings.Builder, file string, seen map[string]bool) error {
	if seen[file] {
		return nil
	}
	seen[file] = true
	text, err := kernelFiles.ReadFile("kernels/" + file)
	if err != nil {
		return err
	}
	fmt.Fprintf(source, "#line 1 %q\n", file)
	for i, line := range strings.Split(string(text), "\n") {
		if match := includeLine.FindStringSubmatch(line); match != nil {
			if err := expand(source, match[1], seen); err != nil {
				return err
			}
			line = fmt.Sprintf("#line %d %q", i+2, file)
		}
		source.WriteString(line + "\n")
	}
	return nil
}

func (k kernel) source() (string, error) {
	var source strings.Builder
	seen := map[string]bool{}
	if err := expand(&source, "prelude.cuh", seen); err != nil {
		return "", err
	}
	source.WriteString("#line 1 \"defines\"\n" + k.defines.String())
	err := expand(&source, k.file, seen)
	return source.String(), err
}

var awaitingKernels onceMap[bool]

// awaits reports whether k calls await_earlier_kernels or await_earlier_results, in each definition that it has.
func (k kernel) awaits() bool {
	found, _ := awaitingKernels.get(k.file+" "+k.name, func() (bool, error) {
		text, err := kernelFiles.ReadFile("kernels/" + k.file)
		bodies := regexp.MustCompile(`(?ms)^(\S[^\n]* )?`+k.name+`\(.*?^}`).FindAllString(string(text), -1)
		lacks := func(body string) bool {
			return !strings.Contains(body, "\n    await_earlier_kernels();") && !strings.Contains(body, "await_earlier_results();")
		}
		return len(bodies) > 0 && !slices.ContainsFunc(bodies, lacks), err
	})
	return found
}

// variant names what k's module is compiled from.
func (k kernel) variant() string { return k.file + "\n" + k.defines.String() }

// kernelsVersion changes whenever a kernel does.
var kernelsVersion = sync.OnceValue(func() string {
	hash := sha256.New()
	entries, _ := kernelFiles.ReadDir("kernels")
	for _, entry := range entries {
		text, _ := kernelFiles.ReadFile("kernels/" + entry.Name())
		hash.Write(text)
	}
	return fmt.Sprintf("%x", hash.Sum(nil)[:8])
})

var (
	cubins     onceMap[[]byte]
	cubinFiles = sync.OnceValue(func() *diskcache.Cache { return diskcache.Open("kernels", 256<<20) })
)

func (k kernel) cubinKey(arch int) string { return fmt.Sprint(arch, k.variant()) }

// cubin returns the machine code of k's file, for a compute capability.
func (k kernel) cubin(arch int) ([]byte, error) {
	return cubins.get(k.cubinKey(arch), func() ([]byte, error) {
		source, err := k.source()
		if err != nil {
			return nil, err
		}
		return compile(cubinFiles(), k.file, source, arch)
	})
}

func target(arch int) string {
	if arch == 90 {
		return "-arch=sm_90a" // with Hopper's own instructions
	}
	return fmt.Sprint("-arch=sm_", arch)
}

// compile runs NVRTC, unless the cache has its answer.
func compile(cache *diskcache.Cache, name, source string, arch int) ([]byte, error) {
	nvrtc, err := driver.LoadNVRTC()
	if err != nil {
		return nil, err
	}
	options := []string{target(arch), "-std=c++17", "-default-device"}
	if nvrtc.Major >= 13 {
		// The same code comes sooner without the runtime's declarations, and without a second cache under ours.
		options = append(options, "-minimal", "-no-cache")
	}
	key := fmt.Sprintf("NVRTC %s %v\n%s", nvrtc.Version(), options, source)
	if cubin, ok := cache.Get(key); ok {
		return cubin, nil
	}
	cubin, _, err := driver.Compile(name, source, options)
	if err == nil {
		_ = cache.Put(key, cubin) // Without it, the next process compiles again.
	}
	return cubin, err
}

// function compiles and loads k. A device that only plans loads nothing, and gives 0.
func (d *device) function(k kernel, sharedBytes int) (f driver.Function, err error) {
	cubin, err := k.cubin(d.Arch)
	if err != nil || d.context == nil {
		return 0, err
	}
	if f, err = d.load(k.variant(), cubin, k.name, sharedBytes > 0); err != nil {
		return 0, fmt.Errorf("loading %s of %s: %w", k.name, k.file, err)
	}
	return f, nil
}

// load finds a function in a module, which is loaded once for each key.
func (d *device) load(key string, cubin []byte, name string, usesShared bool) (f driver.Function, err error) {
	err = d.context.Do(func() error {
		module, err := d.modules.get(key, func() (driver.Module, error) { return driver.LoadModule(cubin) })
		if err != nil {
			return err
		}
		if f, err = module.Function(name); err != nil || !usesShared {
			return err
		}
		return f.AllowShared(d.SharedBytes)
	})
	return f, noteOutOfMemory(err)
}

// A onceMap makes each value once, however many goroutines ask. It forgets failures.
type onceMap[V any] struct{ entries sync.Map }

func (m *onceMap[V]) get(key string, produce func() (V, error)) (V, error) {
	entry, _ := m.entries.LoadOrStore(key, sync.OnceValues(produce))
	value, err := entry.(func() (V, error))()
	if err != nil {
		m.entries.Delete(key)
	}
	return value, err
}

// has reports whether a key's value exists or is being made.
func (m *onceMap[V]) has(key string) bool {
	_, found := m.entries.Load(key)
	return found
}

// drain empties the map and returns its values.
func (m *onceMap[V]) drain() (values []V) {
	for _, entry := range m.entries.Range {
		if value, err := entry.(func() (V, error))(); err == nil {
			values = append(values, value)
		}
	}
	m.entries.Clear()
	return values
}
