package main

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tenon/tenon/internal/devicetest"
)

type outcome struct {
	code        int
	out, errOut string
}

func invoke(ctx context.Context, input, line string) outcome {
	var out, errOut strings.Builder
	code := run(ctx, strings.Fields(line), strings.NewReader(input), &out, &errOut)
	return outcome{code, out.String(), errOut.String()}
}

func succeed(t *testing.T, input, line string) string {
	t.Helper()
	o := invoke(t.Context(), input, line)
	if o.code != 0 {
		t.Fatalf("tenon %s gave the code %d: %s", line, o.code, o.errOut)
	}
	return o.out
}

func objects[T any](t *testing.T, text string) (all []T) {
	t.Helper()
	for line := range strings.Lines(text) {
		var one T
		if err := json.Unmarshal([]byte(line), &one); err != nil {
			t.Fatalf("%q: %v", line, err)
		}
		all = append(all, one)
	}
	return all
}

func has(t *testing.T, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Errorf("%q is missing from:\n%s", phrase, text)
		}
	}
}

func TestInfo(t *testing.T) {
	t.Setenv("TENON_ISA", "generic")
	t.Setenv("TENON_CACHE", "off")
	has(t, succeed(t, "", "info"), "cpu", "(using generic)", "NVRTC", "off")
	r := objects[infoReport](t, succeed(t, "", "info --json"))[0]
	if r.Devices[0].Name != "cpu" || len(r.Devices) == 1 && r.GPUUnavailable == "" {
		t.Errorf("got %+v, want the CPU, and a GPU or the reason that there is none", r)
	}
}

func TestBench(t *testing.T) {
	has(t, succeed(t, "", "bench --list --device cuda"), "dispatch", "8192×8192×8192")
	results := objects[benchResult](t, succeed(t, "\n\n", "bench matmul-f32-64 --device cpu --time 1ms --json --paced"))
	if len(results) != 3 {
		t.Fatalf("got %d results, want one at once and one for each line", len(results))
	}
	if r := results[0]; r.Name != "matmul-f32-64" || !r.Correct || r.Algorithm == "" || r.Error > 1e-5 {
		t.Errorf("got %+v", r)
	}
}

func TestExplainEveryForm(t *testing.T) {
	t.Setenv("TENON_CACHE", t.TempDir())
	problems := map[string]string{
		"matmul":        "33x20x17 --type bfloat16 --transpose b --bias --activation gelu-tanh --backward",
		"conv":          "2x8x9x9 --out 4 --filter 3 --padding 1 --backward",
		"pool":          "2x4x8x8 --window 2",
		"gather":        "50x8 --indices 20 --backward",
		"reduce":        "20x30 --axes 0",
		"softmax":       "4x30",
		"cross-entropy": "8x10 --backward",
		"gate":          "100",

		"block-linear":     "2x16x256 --join 8 --format Q4_K,q8_0 --normed --bias",
		"block-gather":     "10x64 --format Q4_0 --indices 3",
		"cached-attention": "2x3x4x16 --key-heads 2 --capacity 100 --rotated --normed --window 9",
	}
	for _, device := range []string{"cpu", "cuda"} {
		t.Run(device, func(t *testing.T) {
			devicetest.Open(t, device)
			for _, f := range forms {
				line := "explain " + f.name + " " + problems[f.name] + " --repeats 1 --json --device " + device
				reports := objects[explanation](t, succeed(t, "", line))
				if len(reports) == 0 {
					t.Errorf("%s explained nothing", line)
				}
				for _, r := range reports {
					if !slices.ContainsFunc(r.Algorithms, func(c candidate) bool { return c.Name == r.Chosen && c.Refusal == "" }) {
						t.Errorf("%s: the choice is not among the accepting algorithms: %+v", line, r)
					}
				}
			}
		})
	}
	has(t, succeed(t, "", "explain conv 1x8x9x9 --out 8 --filter 5 --device cpu"), "* ", "winograd", "refuses: ")
}

func TestTuneFillsTheCacheOnce(t *testing.T) {
	t.Setenv("TENON_CACHE", t.TempDir())
	file := filepath.Join(t.TempDir(), "problems.txt")
	if err := os.WriteFile(file, []byte("\ufeff# products\r\n\r\nmatmul 8x40x24 --bias  # a layer\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	has(t, succeed(t, "", "tune --device cpu --repeats 1 --file "+file), "problems.txt:3", ": timed\n")
	has(t, succeed(t, "", "tune matmul 8x40x24 --bias --device cpu"), "nothing left to time")
	has(t, succeed(t, "matmul 8x40x23 --bias", "tune --device cpu --repeats 1 --file -"), ": timed\n")
}

func TestMistakesGiveACodeAndAReason(t *testing.T) {
	t.Setenv("TENON_CACHE", "off")
	for _, c := range []struct {
		line   string
		code   int
		phrase string
	}{
		{"frobnicate", exitUsage, "unknown command"},
		{"bench no-such-row --device cpu", exitUsage, "matmul-f32-1024"},
		{"bench --time 0s", exitUsage, "--time"},
		{"bench --device tpu", exitUsage, "tpu"},
		{"explain", exitUsage, "name a problem"},
		{"explain matmul 4x4", exitUsage, "MxNxK"},
		{"explain conv 1x6x8x8 --out 4 --groups 4 --device cpu", exitUsage, "groups"},
		{"tune --file - --device cpu", exitUsage, "holds no problem"},
		{"tune matmul 4x4x4 --device cpu", exitFailure, "the cache cannot be written"},
	} {
		o := invoke(t.Context(), "", c.line)
		if o.code != c.code || strings.Count(o.errOut, "tenon: ") != 1 {
			t.Errorf("tenon %s gave the code %d, want %d, and said: %s", c.line, o.code, c.code, o.errOut)
		}
		has(t, o.errOut, c.phrase)
	}
}

func TestInterrupt(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if o := invoke(ctx, "", "bench matmul-f32-64 --device cpu"); o.code != exitInterrupted {
		t.Errorf("got %+v, want the code %d", o, exitInterrupted)
	}
}
