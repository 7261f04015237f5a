package safetensors_test

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/safetensors"
)

// saveFilled writes a file whose tensors all hold one value, and returns its bytes.
func saveFilled(t *testing.T, s *tenon.Scope, path string, value float64, names ...string) []byte {
	t.Helper()
	tensors := map[string]*tenon.Tensor{}
	for _, name := range names {
		tensors[name] = s.Full(tenon.Float32, value, 2)
	}
	err := safetensors.Save(s, path, tensors, nil)
	content, readErr := os.ReadFile(path)
	if err := errors.Join(err, readErr); err != nil {
		t.Fatal(err)
	}
	return content
}

func TestOpenFileNeverGivesAMix(t *testing.T) {
	devicetest.Do(t, devicetest.Open(t, "cpu"), func(s *tenon.Scope) {
		t.Chdir(t.TempDir())
		other := saveFilled(t, s, "other", 2, "a", "b")
		if err := os.WriteFile("index.json", []byte(`{"weight_map": {"a": "file", "b": "file"}}`), 0o600); err != nil {
			t.Fatal(err)
		}
		for _, path := range []string{"file", "index.json"} {
			for name, c := range map[string]struct {
				change func() error
				want   error
			}{
				"copied over": {func() error { return os.WriteFile("file", other, 0o600) }, safetensors.ErrChanged},
				"emptied":     {func() error { return os.Truncate("file", 0) }, safetensors.ErrChanged},
				"saved over":  {func() error { saveFilled(t, s, "file", 2, "a", "b"); return nil }, nil},
			} {
				saveFilled(t, s, "file", 1, "a", "b")
				f, err := safetensors.Open(path)
				if err := errors.Join(err, c.change()); err != nil {
					t.Fatal(err)
				}
				b, err := f.Load(s, "b")
				if _ = f.Close(); !errors.Is(err, c.want) {
					t.Errorf("%s, %s: got the error %v, want %v", path, name, err, c.want)
				} else if err == nil {
					devicetest.Equal(t, s, b, 1, 1)
				}
			}
		}
	})
}

// The folder behind a link changes from one model to another, as in a Kubernetes volume.
func TestShardsComeFromOneModel(t *testing.T) {
	devicetest.Do(t, devicetest.Open(t, "cpu"), func(s *tenon.Scope) {
		t.Chdir(t.TempDir())
		for version := range 2 {
			folder := fmt.Sprint(version)
			err := errors.Join(os.Mkdir(folder, 0o700), os.WriteFile(folder+"/index.json", []byte(`{"weight_map": {"a": "a", "b": "b"}}`), 0o600))
			if err != nil {
				t.Fatal(err)
			}
			saveFilled(t, s, folder+"/a", float64(version), "a")
			saveFilled(t, s, folder+"/b", float64(version), "b")
		}
		point := func(folder string) error { return errors.Join(os.Symlink(folder, "next"), os.Rename("next", "model")) }
		if err := point("0"); err != nil {
			t.Skip(err)
		}
		for round := 1; round <= 300; round++ {
			switched := make(chan error)
			go func() { switched <- point(fmt.Sprint(round % 2)) }()
			got, err := safetensors.Load(s, "model/index.json")
			if err == nil && !slices.Equal(devicetest.Values(s, got["a"]), devicetest.Values(s, got["b"])) {
				t.Error("the shards are of two models")
			} else if err != nil && !errors.Is(err, safetensors.ErrChanged) && !errors.Is(err, os.ErrNotExist) {
				t.Error(err)
			}
			if err := <-switched; err != nil {
				t.Fatal(err)
			}
		}
	})
}

func TestSaveLeavesAnIndexWhole(t *testing.T) {
	devicetest.Do(t, devicetest.Open(t, "cpu"), func(s *tenon.Scope) {
		t.Chdir(t.TempDir())
		const index = "model.safetensors.index.json"
		content := saveFilled(t, s, "shard", 1, "a")
		if err := errors.Join(os.WriteFile(index, []byte(`{"weight_map": {"a": "shard"}}`), 0o600), os.WriteFile("misnamed.json", content, 0o600)); err != nil {
			t.Fatal(err)
		}
		devicetest.Mentions(t, safetensors.Save(s, index, map[string]*tenon.Tensor{"a": s.Zeros(tenon.Float32, 2)}, nil), index, "shards")
		got, err := safetensors.Load(s, index)
		if err != nil {
			t.Fatal(err)
		}
		devicetest.Equal(t, s, got["a"], 1, 1)
		_, err = safetensors.Open("misnamed.json")
		devicetest.Mentions(t, err, "but a safetensors file")
	})
}
