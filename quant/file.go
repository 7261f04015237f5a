package quant

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"slices"
	"strconv"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/hook"
	"github.com/tenon/tenon/safetensors"
)

// The file is safetensors. Its metadata has these keys, and each layer has
// tensors under its name and these suffixes.
const (
	versionKey  = "tenon.quantized"
	layersKey   = "layers"
	checksumKey = "crc32"

	filterSuffix = ".filter"
	scalesSuffix = ".scales"
	zerosSuffix  = ".zeros"
	biasSuffix   = ".bias"

	version = 1
)

// A storedLayer is all of a layer that is not in a tensor.
type storedLayer struct {
	Code     string             `json:"code"`
	Channels int                `json:"channels"`
	Input    storedQuantization `json:"input"`
	Output   storedQuantization `json:"output"`
	hook.Conv
}

type storedQuantization struct {
	Code   string    `json:"code"`
	Scales []float32 `json:"scales,omitempty"`
	Zeros  []int     `json:"zeros,omitempty"`
}

func store(q tenon.Quantization) storedQuantization {
	return storedQuantization{q.Code.String(), q.Scales, q.Zeros}
}

func (q storedQuantization) restore() tenon.Quantization {
	return tenon.Quantization{Code: codeNamed(q.Code), Scales: q.Scales, Zeros: q.Zeros}
}

// codeNamed gives 0, which every operator refuses, for an unknown name.
func codeNamed(name string) tenon.Code {
	for code := tenon.CodeUint4; code <= tenon.CodeInt32; code++ {
		if code.String() == name {
			return code
		}
	}
	return 0
}

// Save writes layers, by name, to a safetensors file, atomically.
func Save(s *tenon.Scope, path string, layers map[string]*Conv2D) (err error) {
	s.Infer(func(s *tenon.Scope) { err = save(s, path, layers) })
	if err != nil {
		return fmt.Errorf("quant: cannot save %s: %w", path, err)
	}
	return nil
}

func save(s *tenon.Scope, path string, layers map[string]*Conv2D) error {
	stored, tensors := map[string]storedLayer{}, map[string]*tenon.Tensor{}
	for name, l := range layers {
		if l == nil {
			return fmt.Errorf("the layer %q is nil", name)
		}
		conv, err := l.tryCheck(s)
		if err != nil {
			return fmt.Errorf("the layer %q: %w", name, err)
		}
		stored[name] = storedLayer{l.Filter.Code.String(), l.Filter.Channels, store(l.Input), store(l.Output), conv}
		tensors[name+filterSuffix] = l.Filter.Data
		tensors[name+scalesSuffix] = tenon.FromSlice(s, l.Filter.Scales)
		tensors[name+zerosSuffix] = s.Cast(tenon.FromSlice(s, l.Filter.Zeros), l.Filter.Data.Type())
		if l.Bias != nil {
			tensors[name+biasSuffix] = l.Bias
		}
	}
	text, err := json.Marshal(stored)
	if err != nil {
		return err
	}
	return safetensors.Save(s, path, tensors, map[string]string{
		versionKey: strconv.Itoa(version), layersKey: string(text), checksumKey: checksum(s, string(text), tensors),
	})
}

// checksum covers the layers' description, and then each tensor's name and bytes, in the order of the names.
func checksum(s *tenon.Scope, description string, tensors map[string]*tenon.Tensor) string {
	sum := crc32.NewIEEE()
	_, _ = io.WriteString(sum, description)
	for _, name := range slices.Sorted(maps.Keys(tensors)) {
		_, _ = io.WriteString(sum, name)
		_, _ = sum.Write(tenon.ToArray(s, tensors[name]).Data)
	}
	return fmt.Sprintf("%08x", sum.Sum32())
}

// Load reads the layers that [Save] wrote, on any device.
func Load(s *tenon.Scope, path string) (layers map[string]*Conv2D, err error) {
	f, err := safetensors.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	text, ours := f.Metadata()[versionKey]
	switch v, _ := strconv.Atoi(text); {
	case !ours:
		return nil, fmt.Errorf("quant: %s holds no quantised layers: quant.Save did not write it", path)
	case v > version:
		return nil, fmt.Errorf("quant: %s has format %d, which needs a newer tenon; this one reads up to %d", path, v, version)
	case v < 1:
		return nil, fmt.Errorf("quant: %s is damaged: its format is %q", path, text)
	}
	s.Infer(func(s *tenon.Scope) {
		tensors := map[string]*tenon.Tensor{}
		for _, name := range f.Names() {
			if tensors[name], err = f.Load(s, name); err != nil {
				return
			}
		}
		if layers, err = restoreLayers(s, f.Metadata(), tensors); err != nil {
			err = fmt.Errorf("quant: %s is damaged: %w", path, err)
		}
		for _, l := range layers {
			l.keep(s)
		}
	})
	return layers, err
}

func restoreLayers(s *tenon.Scope, metadata map[string]string, tensors map[string]*tenon.Tensor) (map[string]*Conv2D, error) {
	if checksum(s, metadata[layersKey], tensors) != metadata[checksumKey] {
		return nil, errors.New("its checksum does not match")
	}
	var stored map[string]storedLayer
	if err := json.Unmarshal([]byte(metadata[layersKey]), &stored); err != nil {
		return nil, err
	}
	layers := map[string]*Conv2D{}
	for _, name := range slices.Sorted(maps.Keys(stored)) {
		l, err := stored[name].restore(s, func(suffix string) *tenon.Tensor { return tensors[name+suffix] })
		if err != nil {
			return nil, fmt.Errorf("the layer %q: %w", name, err)
		}
		layers[name] = l
	}
	return layers, nil
}

func (l storedLayer) restore(s *tenon.Scope, tensor func(suffix string) *tenon.Tensor) (*Conv2D, error) {
	data, scales, zeros := tensor(filterSuffix), tensor(scalesSuffix), tensor(zerosSuffix)
	if data == nil || scales == nil || zeros == nil || scales.Type() != tenon.Float32 || zeros.Type() != data.Type() {
		return nil, errors.New("its filter, scales or zeros are missing, or have the wrong type")
	}
	layer := &Conv2D{
		Filter: tenon.Quantized{Data: data, Channels: l.Channels, Quantization: tenon.Quantization{
			Code: codeNamed(l.Code), Scales: tenon.ToSlice[float32](s, scales), Zeros: tenon.ToSlice[int](s, s.Cast(zeros, tenon.Int64)),
		}},
		Bias: tensor(biasSuffix), Input: l.Input.restore(), Output: l.Output.restore(),
		Options: []tenon.Option{tenon.Stride(l.Stride[:]...), tenon.Padding(l.Padding[:]...), tenon.Dilation(l.Dilation[:]...), tenon.Groups(l.Groups)},
	}
	if l.ReLU {
		layer.Options = append(layer.Options, tenon.ReLU)
	}
	_, err := layer.tryCheck(s)
	return layer, err
}
