package main

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"encoding/json"
	"flag"
	"image/png"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/internal/dist/disttest"
	"github.com/tenon/tenon/internal/need"
)

type summary struct {
	Accuracy   float64 `json:"accuracy"`
	AccuracyU4 float64 `json:"accuracy_u4"`
	Seconds    float64 `json:"seconds"`
	Device     string  `json:"device"`
	Ranks      int     `json:"ranks"`
}

func TestMain(m *testing.M) { disttest.Main(m, main) }

func TestUnderMPIRun(t *testing.T) {
	path := filepath.Join(t.TempDir(), "checkpoint")
	output := disttest.Command(t, 2, "--device", "cpu", "--epochs", "1", "--json", "--checkpoint", path)
	var two summary
	if err := json.Unmarshal([]byte(output[strings.LastIndex(output, "\n{")+1:]), &two); err != nil || two.Ranks != 2 || strings.Count(output, "epoch  1/1") != 1 {
		t.Fatalf("got the error %v for:\n%s", err, output)
	}
	one := runOn(t, devicetest.Open(t, "cpu"), "--epochs", "1", "--resume", path)
	if one.Ranks != 1 || one.Accuracy != two.Accuracy || two.Accuracy < 0.3 {
		t.Errorf("two ranks gave %+v, and one process gave %+v from their checkpoint", two, one)
	}
}

func try(t *testing.T, args ...string) (last summary, err error) {
	flags := flag.NewFlagSet("digits", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	o, err := parseOptions(flags, append([]string{"--json"}, args...))
	if err != nil {
		return last, err
	}
	var out strings.Builder
	if err := run(t.Context(), o, &out); err != nil {
		return last, err
	}
	lines := strings.Split(strings.TrimSpace(out.String()), "\n")
	return last, json.Unmarshal([]byte(lines[len(lines)-1]), &last)
}

func runOn(t *testing.T, dev *tenon.Device, args ...string) summary {
	t.Helper()
	last, err := try(t, append(args, "--device", dev.Name())...)
	if err != nil || last.Device != dev.Name() {
		t.Fatalf("got %+v and the error %v", last, err)
	}
	return last
}

func (s summary) reaches(t *testing.T, floor float64) {
	t.Helper()
	t.Logf("%+v", s)
	if s.Accuracy < floor {
		t.Errorf("the accuracy is %v, want at least %v", s.Accuracy, floor)
	}
	if s.AccuracyU4 < s.Accuracy-0.01 {
		t.Errorf("the accuracy falls from %v to %v with 4 bits, by more than one point", s.Accuracy, s.AccuracyU4)
	}
}

func readFile(t *testing.T, path string) []byte {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return content
}

func TestBuiltInDigits(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		picture := filepath.Join(t.TempDir(), "guesses.png")
		runOn(t, dev, "--png", picture).reaches(t, 0.975)
		if _, err := png.Decode(bytes.NewReader(readFile(t, picture))); err != nil {
			t.Error(err)
		}
	})
}

func TestMNIST(t *testing.T) {
	folder := need.DataPath(t, "mnist")
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) { runOn(t, dev, "--mnist", folder).reaches(t, 0.98) })
}

func TestResumedTrainingContinuesExactly(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		whole, halves := filepath.Join(t.TempDir(), "whole"), filepath.Join(t.TempDir(), "halves")
		runOn(t, dev, "--epochs", "3", "--checkpoint", whole)
		runOn(t, dev, "--epochs", "1", "--checkpoint", halves)
		runOn(t, dev, "--epochs", "3", "--resume", halves, "--checkpoint", halves)
		if !bytes.Equal(readFile(t, whole), readFile(t, halves)) {
			t.Error("the two checkpoints differ")
		}
	})
}

func idx(data []byte, shape ...uint32) []byte {
	header, _ := binary.Append(nil, binary.BigEndian, append([]uint32{0x800 + uint32(len(shape))}, shape...))
	return append(header, data...)
}

func gzipped(content []byte) []byte {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = w.Write(content)
	_ = w.Close()
	return packed.Bytes()
}

var twoImages = idx(slices.Repeat([]byte{0, 255}, 16), 2, 4, 4)

// tinyMNIST writes a set under the names, and in the forms, that copies of MNIST have.
func tinyMNIST(t *testing.T, trainingImages []byte) string {
	folder := t.TempDir()
	for name, content := range map[string][]byte{
		"train-images-idx3-ubyte":    trainingImages,
		"train-labels-idx1-ubyte.gz": gzipped(idx([]byte{3, 9}, 2)),
		"t10k-images.idx3-ubyte":     gzipped(twoImages),
		"t10k-labels-idx1-ubyte.gz":  idx([]byte{0, 1}, 2),
	} {
		if err := os.WriteFile(filepath.Join(folder, name), content, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return folder
}

func TestIDXFiles(t *testing.T) {
	training, heldOut, err := loadMNIST(tinyMNIST(t, twoImages))
	if err != nil || !slices.Equal(training.labels, []int{3, 9}) || !slices.Equal(heldOut.pixels, slices.Repeat([]float32{0, 1}, 16)) {
		t.Errorf("got %v, %v and the error %v", training, heldOut, err)
	}
	for _, c := range []struct {
		images []byte
		phrase string
	}{
		{twoImages[:20], "truncated"},
		{gzipped(twoImages)[:25], "truncated"},
		{append(slices.Clone(twoImages), 0), "longer than its shape"},
		{[]byte("<!DOCTYPE html><html></html>"), "not an IDX file"},
		{idx(nil, 1<<20, 1<<20, 1<<20), "over 1 GiB"},
		{idx(make([]byte, 16), 1, 4, 4), "1 images, but 2 labels"},
	} {
		_, _, err := loadMNIST(tinyMNIST(t, c.images))
		devicetest.Mentions(t, err, "train", c.phrase)
	}
}

func TestMistakesAreNamed(t *testing.T) {
	missing := filepath.Join(t.TempDir(), "missing")
	for phrase, args := range map[string][]string{
		"--epochs":                   {"--epochs", "-1"},
		"unexpected argument":        {"mnist"},
		"cannot write":               {"--checkpoint", filepath.Join(missing, "weights")},
		"no train-images-idx3-ubyte": {"--mnist", t.TempDir()},
		"missing":                    {"--resume", missing, "--device", "cpu"},
	} {
		_, err := try(t, args...)
		devicetest.Mentions(t, err, phrase)
	}
}
