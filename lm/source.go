package lm

import (
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/blockformat"
)

// A source is an open GGUF file or folder, whose settings have been read.
type source struct {
	config config
	names  tensorNames
	// tensors lacks those that have no bearing on the text model.
	tensors  map[string]storedTensor
	raw      func(name string) (*io.SectionReader, error)
	readText func() (vocabulary, generation, error)
	close    func()
}

type storedTensor struct {
	format  tenon.BlockFormat
	shape   []int
	claimed bool // the model has a use for it
}

func (src *source) has(name string) bool {
	_, found := src.tensors[name]
	return found
}

// claim checks that a tensor is there, with the given shape and a usable type.
func (src *source) claim(name string, shape ...int) error {
	t, found := src.tensors[name]
	switch {
	case !found:
		return fmt.Errorf("the tensor %q is missing", name)
	case !slices.Equal(t.shape, shape):
		return fmt.Errorf("the tensor %q has the shape %v, but the model's settings call for %v", name, t.shape, shape)
	case t.format.RowBytes(1) == 0 || len(shape) == 1 && !isFloat(t.format):
		return fmt.Errorf("the tensor %q has the type %s, which is %w", name, t.format, ErrUnsupported)
	}
	t.claimed = true
	src.tensors[name] = t
	return nil
}

// refuseUnclaimed refuses a tensor that the model has no use for, as it stands for work that would be left out.
func (src *source) refuseUnclaimed() error {
	for _, name := range slices.Sorted(maps.Keys(src.tensors)) {
		if !src.tensors[name].claimed {
			return fmt.Errorf("the tensor %.200q is %w in a %s model with these settings", name, ErrUnsupported, src.config.architecture)
		}
	}
	return nil
}

func isFloat(f tenon.BlockFormat) bool { return f == "F32" || f == "F16" || f == "BF16" }

// readVector fills values from a tensor that has been claimed.
func (src *source) readVector(values []float32, name string) error {
	raw, err := src.raw(name)
	if err != nil {
		return err
	}
	data := make([]byte, raw.Size())
	if _, err := io.ReadFull(raw, data); err != nil {
		return err
	}
	format, _ := blockformat.Named(string(src.tensors[name].format))
	format.Widen(values, data)
	return nil
}

// tensorNames has the names that a format gives to the weights, without ".weight" or ".bias".
type tensorNames struct {
	embedding, finalNorm, output string
	// layer comes before a layer's number, a dot and one of the names below.
	layer                                      string
	attentionNorm, queryNorm, keyNorm          string
	query, key, value, attentionOutput         string
	feedForwardNorm, gate, up, down            string
	attentionResultNorm, feedForwardResultNorm string
}
