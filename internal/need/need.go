// Package need lets a test skip when something outside the repository is
// absent, unless TENON_REQUIRE says that it must be there.
package need

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// A Resource is something that a fresh clone lacks, by its name in TENON_REQUIRE.
type Resource string

// The resources that TENON_REQUIRE can name, separated by commas or spaces.
const (
	GPU      Resource = "gpu"      // an NVIDIA GPU and its libraries
	Data     Resource = "data"     // the folder named by TENON_TESTDATA
	Headers  Resource = "headers"  // NVIDIA's headers and NVRTC, which work without a GPU
	ONNX     Resource = "onnx"     // what the variables TENON_ONNX_* name: node tests, schemas, cases, and a Python with ONNX Runtime
	Hub      Resource = "hub"      // pretrained models, which are fetched only if TENON_HUB is set
	PyTorch  Resource = "pytorch"  // exports with PyTorch's gradients, in the folder named by TENON_ONNX_GRADIENTS
	Llama    Resource = "llama"    // llama.cpp's vocabularies and chat templates, by way of TENON_LLAMA_MODELS and TENON_CHAT_CASES
	MPI      Resource = "mpi"      // an MPI launcher: mpirun, or those that TENON_MPIRUN lists
	Torchrun Resource = "torchrun" // PyTorch's launcher, in PATH
	Text     Resource = "text"     // tokenizers and GGUF files with the results of their Python packages, in the folder named by TENON_TEXT_CASES
)

// Missing ends the test: it fails if r is required, and skips otherwise.
func Missing(t testing.TB, r Resource, reason any) {
	t.Helper()
	names := strings.FieldsFunc(os.Getenv("TENON_REQUIRE"), func(c rune) bool { return c == ',' || c == ' ' })
	if slices.Contains(names, string(r)) {
		t.Fatalf("TENON_REQUIRE names %s, but: %v", r, reason)
	}
	t.Skipf("needs %s: %v", r, reason)
}

// Download returns the path that fetch gives.
func Download(t testing.TB, fetch func() (string, error)) string {
	t.Helper()
	if os.Getenv("TENON_HUB") == "" {
		Missing(t, Hub, "TENON_HUB is not set")
	}
	path, err := fetch()
	if err != nil {
		Missing(t, Hub, err)
	}
	return path
}

// DataPath returns the path of a file or folder under TENON_TESTDATA.
func DataPath(t testing.TB, name string) string {
	t.Helper()
	return Path(t, Data, "TENON_TESTDATA", name)
}

// Path returns the path of a file or folder under the one that a variable names.
func Path(t testing.TB, r Resource, variable, name string) string {
	t.Helper()
	root := os.Getenv(variable)
	if root == "" {
		Missing(t, r, variable+" is not set")
	}
	path := filepath.Join(root, name)
	if _, err := os.Stat(path); err != nil {
		Missing(t, r, err)
	}
	return path
}
