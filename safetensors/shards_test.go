package safetensors_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/safetensors"
)

func TestShards(t *testing.T) {
	devicetest.EachScope(t, func(t *testing.T, s *tenon.Scope) {
		folder := t.TempDir()
		load := func(index string) (map[string]*tenon.Tensor, error) {
			path := filepath.Join(folder, "model.safetensors.index.json")
			if err := os.WriteFile(path, []byte(index), 0o600); err != nil {
				t.Fatal(err)
			}
			return safetensors.Load(s, path)
		}
		err := errors.Join(
			safetensors.Save(s, filepath.Join(folder, "1"), map[string]*tenon.Tensor{"a": s.Full(tenon.Float32, 1, 2), "b": s.Full(tenon.Int8, 2)}, nil),
			safetensors.Save(s, filepath.Join(folder, "2"), map[string]*tenon.Tensor{"c": s.Full(tenon.Float16, 3)}, nil))
		got, loadErr := load(`{"metadata": {"total_size": 11}, "weight_map": {"a": "1", "c": "2", "b": "1"}}`)
		if err := errors.Join(err, loadErr); err != nil {
			t.Fatal(err)
		}
		devicetest.Equal(t, s, got["a"], 1, 1)
		devicetest.Equal(t, s, got["b"], 2)
		devicetest.Equal(t, s, got["c"], 3)
		for index, phrase := range map[string]string{
			`{"weight_map": {"a": "2"}}`:    `the shard 2 lacks "a"`,
			`{"weight_map": {"a": "3"}}`:    "the shard 3",
			`{"weight_map": {"a": "../1"}}`: "outside",
			`{"weight_map": {"a": `:         "truncated",
			`{"hidden_size": 384}`:          "no weight_map",
			`<!doctype html>`:               "HTML",
		} {
			_, err := load(index)
			devicetest.Mentions(t, err, phrase)
		}
	})
}
