package main

import (
	"flag"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/tenon/tenon"
	dt "github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/internal/dist/disttest"
	"github.com/tenon/tenon/nn"
	"github.com/tenon/tenon/safetensors"
)

func TestFirstLossesMatchPyTorch(t *testing.T) {
	t.Run("plain", func(t *testing.T) { matchesPyTorch(t, false) })
	t.Run("recomputed", func(t *testing.T) { matchesPyTorch(t, true) })
}

func matchesPyTorch(t *testing.T, recompute bool) {
	f, err := safetensors.Open("testdata/losses.safetensors")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = f.Close() }()
	dt.EachScope(t, func(t *testing.T, s *tenon.Scope) {
		load := func(name string) *tenon.Tensor {
			x, err := f.Load(s, name)
			if err != nil {
				t.Fatal(err)
			}
			return x
		}
		m := newModel(s, rand.New(rand.NewPCG(1, 2)), size{vocabulary: 13, context: 12, layers: 2, width: 16, heads: 2}, tenon.Float32)
		m.recompute = recompute
		if err := nn.Load(s, "testdata/weights.safetensors", m, nil); err != nil {
			t.Fatal(err)
		}
		starts, losses := load("starts"), dt.Values(s, load("losses"))
		step := m.captureStep(s, nn.NewAdamW(s, m, 1e-2), load("text"), starts.Dim(1), 1)
		defer step.Free()
		for i, want := range losses {
			if got := s.Item(s.Replay(step, s.Reshape(s.Slice(starts, 0, i, i+1), -1, 1))[0]); !(math.Abs(got-want) <= 1e-5*want) {
				t.Errorf("loss %d of %d is %v, want %v", i+1, len(losses), got, want)
			}
		}
	})
}

func try(t *testing.T, content string, args ...string) (string, error) {
	path := filepath.Join(t.TempDir(), "text")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	flags := flag.NewFlagSet("transformer", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	o, err := parseOptions(flags, append([]string{"--layers", "1", path}, args...))
	var out strings.Builder
	if err == nil {
		err = run(t.Context(), o, &out)
	}
	return out.String(), err
}

func TestMain(m *testing.M) { disttest.Main(m, main) }

func TestRanksWithUnequalSharesMatchOneProcess(t *testing.T) {
	text, path := strings.Repeat("to and fro\n", 20), filepath.Join(t.TempDir(), "text")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	args := []string{"--device", "cpu", "--layers", "1", "--width", "16", "--context", "8", "--batch", "5", "--steps", "20", "--sample", "0"}
	losses := regexp.MustCompile(`loss \S+`)
	two := losses.FindAllString(disttest.Command(t, 2, append(args, path)...), -1)
	if one, err := try(t, text, args...); err != nil || len(two) != 1 || two[0] != losses.FindString(one) {
		t.Errorf("two ranks printed %q, and one process %q (%v)", two, one, err)
	}
}

func TestItLearnsToRepeatALine(t *testing.T) {
	const line = "añejo, 30 días\n"
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		out, err := try(t, strings.Repeat(line, 20), "--device", dev.Name(), "--steps", "450", "--batch", "8", "--context", "16", "--width", "64", "--sample", "60")
		if err != nil || !strings.Contains(out, line+line) {
			t.Errorf("got the error %v after:\n%s", err, out)
		}
	})
}

func TestMistakesAreNamed(t *testing.T) {
	for phrase, c := range map[string][]string{
		"has 5 characters": {"short"}, "not text": {"\x00\x01"}, "--heads 5": {"", "--heads", "5"},
		"one text file": {"", "another"}, "must be positive": {"", "--batch", "0"},
	} {
		_, err := try(t, c[0], c[1:]...)
		dt.Mentions(t, err, phrase)
	}
}
