package quant_test

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/tenon/tenon"
	dt "github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/quant"
)

// formatOne was saved from storedLayers. Every later release must open it.
const formatOne = "testdata/format-1.safetensors"

func storedLayers(s *tenon.Scope) map[string]*quant.Conv2D {
	input := tenon.Quantization{Code: tenon.CodeUint4, Scales: []float32{0.125}, Zeros: []int{8}}
	fused, bare := floatLayer(s), floatLayer(s)
	fused.Options, bare.Bias = append(fused.Options, tenon.ReLU), nil
	return map[string]*quant.Conv2D{
		"nibbles": quant.NewConv2D(s, fused, tenon.CodeUint4, input, tenon.Quantization{Code: tenon.CodeUint4, Scales: []float32{0.0625}, Zeros: []int{1}}),
		"a.bytes": quant.NewConv2D(s, bare, tenon.CodeInt8, input, tenon.Quantization{Code: tenon.CodeInt32}),
	}
}

func TestLayersComeBackAsTheyWereSaved(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *tenon.Scope) {
		layers, path := storedLayers(s), filepath.Join(t.TempDir(), "layers")
		if err := quant.Save(s, path, layers); err != nil {
			t.Fatal(err)
		}
		result := func(l *quant.Conv2D) []float64 {
			return dt.Values(s, s.Dequantize(l.Forward(s, s.Quantize(sample(s), l.Input)), tenon.Float64))
		}
		for _, path := range []string{path, formatOne} {
			loaded, err := quant.Load(s, path)
			if err != nil || len(loaded) != len(layers) {
				t.Fatalf("%s gave %d layers and the error %v", path, len(loaded), err)
			}
			for name, l := range layers {
				if !slices.Equal(result(loaded[name]), result(l)) {
					t.Errorf("%s: the layer %s gives another result", path, name)
				}
			}
		}
	})
}

func TestLoadSaysWhatIsWrong(t *testing.T) {
	whole, err := os.ReadFile(formatOne)
	if err != nil {
		t.Fatal(err)
	}
	replace := func(old, with string) []byte { return bytes.Replace(whole, []byte(old), []byte(with), 1) }
	dev := dt.Open(t, "cpu")
	for phrase, content := range map[string][]byte{
		"truncated":           whole[:len(whole)-1],
		"checksum":            append(slices.Clone(whole[:len(whole)-1]), ^whole[len(whole)-1]),
		"needs a newer tenon": replace(`"tenon.quantized":"1"`, `"tenon.quantized":"2"`),
		"no quantised layers": replace("tenon.quantized", "other.something"),
	} {
		path := filepath.Join(t.TempDir(), "layers")
		if err := os.WriteFile(path, content, 0o600); err != nil {
			t.Fatal(err)
		}
		dt.Do(t, dev, func(s *tenon.Scope) {
			_, err := quant.Load(s, path)
			dt.Mentions(t, err, path, phrase)
		})
	}
}
