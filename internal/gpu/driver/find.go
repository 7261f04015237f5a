package driver

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// majors are the versions of CUDA that the bindings fit, best first.
var majors = []int{13, 12}

// systemLoader stands, in a list of roots, for the loader's own search.
const systemLoader = ""

// roots lists the places that may hold NVIDIA's libraries, in the order of search.
func roots() []string {
	list := slices.DeleteFunc(
		append(filepath.SplitList(os.Getenv("TENON_CUDA_PATH")), os.Getenv("CUDA_HOME"), os.Getenv("CUDA_PATH")),
		func(root string) bool { return root == "" })
	list = append(list, systemLoader, "/usr/local/cuda")
	versioned := under("/usr/local", "cuda-*")
	slices.Reverse(versioned)
	list = append(list, versioned...)
	for _, prefix := range pythonPrefixes() {
		list = append(list, under(prefix, "lib*/python3*/*-packages/nvidia")...)
	}
	if conda := os.Getenv("CONDA_PREFIX"); conda != "" {
		list = append(list, conda)
	}
	return list
}

// pythonPrefixes lists the Python installations into which pip may have put wheels.
func pythonPrefixes() []string {
	prefixes := []string{os.Getenv("VIRTUAL_ENV"), os.Getenv("CONDA_PREFIX")}
	if python, err := exec.LookPath("python3"); err == nil {
		// A virtual environment's interpreter is a link out of it, so both ends count.
		target, _ := filepath.EvalSymlinks(python)
		for _, path := range []string{python, target} {
			if prefix := filepath.Dir(filepath.Dir(path)); prefix == "/usr" {
				prefixes = append(prefixes, "/usr/local", prefix)
			} else {
				prefixes = append(prefixes, prefix)
			}
		}
	}
	if home, err := os.UserHomeDir(); err == nil {
		prefixes = append(prefixes, os.Getenv("PYTHONUSERBASE"), filepath.Join(home, ".local"))
	}
	// A relative prefix would load code from wherever the program happens to run.
	return slices.DeleteFunc(prefixes, func(prefix string) bool { return !filepath.IsAbs(prefix) })
}

var globEscaper = strings.NewReplacer(`*`, `[*]`, `?`, `[?]`, `[`, `[[]`)

// under returns the paths below root that match the patterns.
func under(root string, patterns ...string) []string {
	var paths []string
	for _, pattern := range patterns {
		matches, _ := filepath.Glob(filepath.Join(globEscaper.Replace(root), pattern))
		paths = append(paths, matches...)
	}
	return paths
}

// filesIn returns the copies of a library in a toolkit, a folder of libraries,
// or pip's nvidia folder.
func filesIn(root, file string) []string {
	if root == systemLoader {
		return []string{file}
	}
	var paths []string
	for _, dir := range []string{".", "lib64", "lib", "targets/*/lib", "cu*/lib", "nvidia/cu*/lib", "nccl/lib", "nvidia/nccl/lib"} {
		for _, path := range under(root, filepath.Join(dir, file)) {
			if abs, err := filepath.Abs(path); err == nil {
				paths = append(paths, abs)
			}
		}
	}
	return paths
}

// A toolkitLibrary is a library that comes with the toolkit or a wheel, not with the driver.
type toolkitLibrary struct {
	name   string
	file   string         // without its version
	wheels map[int]string // what pip installs, by major version
	// ownVersion ends the file's name, unless it is 0 and CUDA's major version does.
	ownVersion int
	// open prepares a library that has just been loaded, or says why it will not do.
	open func(handle uintptr, path string) (Library, error)
}

// Find loads a library of NVIDIA's that another package binds, from the places where those of the toolkit may be.
// Its file ends in its own version, and wheels has what pip installs for each major version of CUDA.
func Find(name, file string, version int, wheels map[int]string, bind func(handle uintptr) error) error {
	open := func(handle uintptr, path string) (Library, error) { return Library{Path: path}, bind(handle) }
	_, err := toolkitLibrary{name: name, file: file, wheels: wheels, ownVersion: version, open: open}.load()
	return err
}

// load opens the first copy that works.
func (t toolkitLibrary) load() (Library, error) {
	if errUnsupported != nil {
		return Library{}, errUnsupported
	}
	newest := majors[0]
	if cuda, err := LoadCUDA(); err == nil {
		newest = min(newest, cuda.Major)
	}
	return t.search(roots(), newest)
}

// search opens the first working copy whose major version is at most newest.
func (t toolkitLibrary) search(roots []string, newest int) (Library, error) {
	var rejected strings.Builder
	versions, install := majors, fmt.Sprintf("the CUDA %d toolkit", newest)
	if t.ownVersion != 0 {
		versions, install = []int{t.ownVersion}, t.name
	}
	for _, root := range roots {
		for _, major := range versions {
			for _, path := range filesIn(root, fmt.Sprintf("%s.%d", t.file, major)) {
				if major > newest {
					if root != systemLoader {
						fmt.Fprintf(&rejected, "; %s needs a driver for CUDA %d", path, major)
					}
					continue
				}
				handle, err := dlopen(path)
				if err != nil && root == systemLoader {
					continue
				}
				if err == nil {
					var lib Library
					if lib, err = t.open(handle, path); err == nil {
						return lib, nil
					}
					// While it is loaded, the loader would give it again for any copy of the same name.
					dlclose(handle)
				}
				fmt.Fprintf(&rejected, "; %s does not work: %v", path, err)
			}
		}
	}
	outcome := "was not found"
	if rejected.Len() > 0 {
		outcome = "was found, but cannot be used"
	}
	return Library{}, fmt.Errorf("%s (%s.%d) %s%s. Install %s, or run `pip install %s`; "+
		"if it is installed somewhere unusual, name that folder in TENON_CUDA_PATH",
		t.name, t.file, cmp.Or(t.ownVersion, newest), outcome, rejected.String(), install, t.wheels[newest])
}
