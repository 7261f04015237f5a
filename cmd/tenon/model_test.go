package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/ggufbuild"
	"github.com/tenon/tenon/npy"
)

func save(t *testing.T, path, content string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
}

// inFolderOfModels moves to a folder with a model for chats, one without a template, and one without a vocabulary.
func inFolderOfModels(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("HF_HUB_OFFLINE", "1")
	t.Setenv("HF_HUB_CACHE", "cache")
	save(t, "chat.gguf", string(ggufbuild.TinyModel(map[string]any{"tokenizer.chat_template": "<s>{{ messages|join(attribute='content') }}"})))
	save(t, "base.gguf", string(ggufbuild.TinyModel(nil)))
	save(t, "ids.gguf", string(ggufbuild.TinyModel(map[string]any{"tokenizer.ggml.model": "none"})))
}

func generated(t *testing.T, line string) continuation {
	t.Helper()
	return objects[continuation](t, succeed(t, "", "generate --device cpu --json "+line))[0]
}

func TestGenerate(t *testing.T) {
	inFolderOfModels(t)
	got := generated(t, "base.gguf --prompt !# --max-tokens 6 --temperature 0")
	if !slices.Equal(got.PromptTokens, []int{0, 4, 6}) || len(got.Tokens) != 6 || len(got.Text) < 3 {
		t.Fatalf("got %+v", got)
	}
	if text := succeed(t, "!#", "generate base.gguf --prompt-file - --max-tokens 6 --device cpu"); text != got.Text+"\n" {
		t.Errorf("printed %q, want %q", text, got.Text)
	}
	ids := strings.ReplaceAll(strings.Trim(fmt.Sprint(got.Tokens), "[]"), " ", ",")
	if text := succeed(t, "", "generate ids.gguf --prompt-tokens 0,4,6 --max-tokens 6 --device cpu"); text != ids+"\n" {
		t.Errorf("without a vocabulary it printed %q, want %s", text, ids)
	}
	if stopped := generated(t, "base.gguf --prompt !# --stop "+got.Text[:2]); stopped.Text != "" {
		t.Errorf("a stop string left %q", stopped.Text)
	}
	draw := func(seed string) []int {
		return generated(t, "base.gguf --prompt a --max-tokens 20 --temperature 2 --seed "+seed).Tokens
	}
	if !slices.Equal(draw("1"), draw("1")) || slices.Equal(draw("1"), draw("2")) {
		t.Error("the seed does not decide the draws")
	}
	if whole := generated(t, "base.gguf --prompt a --context 10"); len(whole.Tokens) < 8 {
		t.Errorf("with no limit, it gave %v in a context of 10", whole.Tokens)
	}

	has(t, succeed(t, "", "generate ids.gguf --device cpu --json --max-tokens 0 --logits out.npy --prompt-tokens 0,4,6,"+ids), `"tokens":[],"text":""`)
	logits, err := npy.Load("out.npy")
	if err != nil || logits.Type != tenon.Float32 || !slices.Equal(logits.Shape, []int{9, 98}) {
		t.Fatalf("got the logits %v and the error %v", logits, err)
	}
	for i, id := range got.Tokens {
		if row := tenon.Values[float32](logits)[(i+2)*98:][:98]; row[id] != slices.Max(row) {
			t.Errorf("token %d is not the likeliest in its row of logits", i)
		}
	}
}

func TestPromptFilesAsPeopleSaveThem(t *testing.T) {
	inFolderOfModels(t)
	for _, content := range []string{"!\n#", "\ufeff!\r\n#", "\xff\xfe!\x00\r\x00\n\x00#\x00"} {
		save(t, "prompt.txt", content)
		if got := generated(t, "base.gguf --prompt-file prompt.txt --max-tokens 0").PromptTokens; !slices.Equal(got, []int{0, 4, 2, 6}) {
			t.Errorf("%q gave %v", content, got)
		}
	}
}

func TestChat(t *testing.T) {
	inFolderOfModels(t)
	const line = "chat chat.gguf --device cpu --max-tokens 5 --system S"
	continues := func(text string) string {
		return succeed(t, text, "generate chat.gguf --prompt-file - --max-tokens 5 --device cpu")
	}
	first := continues("Sa")
	want := first + continues("Sa"+strings.TrimSuffix(first, "\n")+"b\nc") + first
	for _, input := range []string{"a\nb\\\nc\n/clear\na", "\ufeffa\r\n\r\nb\\\r\nc\r\n/clear\r\na\r\n/exit\r\nd\r\n"} {
		if got := succeed(t, input, line); got != want {
			t.Errorf("%q gave %q, want %q", input, got, want)
		}
	}
	if got := succeed(t, "\xff\xfea\x00\n\x00", line); got != first {
		t.Errorf("UTF-16 gave %q, want %q", got, first)
	}
}

// An interrupter acts as a user who presses Ctrl-C at the first output.
type interrupter struct{ bytes.Buffer }

func (w *interrupter) WriteString(text string) (int, error) {
	if w.Len() == 0 && text != "" {
		interruptTask()
	}
	return w.Buffer.WriteString(text)
}

func TestInterruptStopsAReplyAndNotTheChat(t *testing.T) {
	inFolderOfModels(t)
	var out interrupter
	code := run(t.Context(), strings.Fields("chat chat.gguf --device cpu --max-tokens 20"), strings.NewReader("a\nb\n"), &out, io.Discard)
	stopped, rest := out.String()[:1], out.String()[2:]
	if want := succeed(t, "a"+stopped+"b", "generate chat.gguf --prompt-file - --max-tokens 20 --device cpu"); code != 0 || rest != want {
		t.Errorf("got the code %d and %q, want one character and then %q", code, out.String(), want)
	}
}

func TestBenchModel(t *testing.T) {
	inFolderOfModels(t)
	const line = "bench --device cpu --model ids.gguf --repeats 2 "
	if r := objects[modelRates](t, succeed(t, "", line+"--json"))[0]; r.Prompt <= 0 || r.Generate <= 0 {
		t.Errorf("got %+v", r)
	}
	has(t, succeed(t, "", line+"--json --prompt 0 --generate 2"), `"prompt_tokens_per_second":0,`)
	has(t, succeed(t, "", line+"--prompt 4 --generate 2 --depth 70 --streams 3 --quantize q8_0"), " 12 tokens", " 6 tokens")
}

func TestModelMistakesGiveACodeAndAReason(t *testing.T) {
	inFolderOfModels(t)
	save(t, "old.npy", "old")
	for _, c := range []struct {
		line   string
		code   int
		phrase string
	}{
		{"generate base.gguf", exitUsage, "--prompt-file"},
		{"generate base.gguf --prompt a --prompt-tokens 1", exitUsage, "give one of"},
		{"generate base.gguf --prompt-tokens 1,x", exitUsage, `"x"`},
		{"generate base.gguf --prompt-tokens 98", exitUsage, "98 tokens"},
		{"generate base.gguf --prompt a --temperature NaN", exitUsage, "--temperature"},
		{"generate base.gguf --prompt a --logits base.gguf", exitUsage, "the input"},
		{"generate base.gguf --prompt a --logits ids.gguf", exitUsage, "not a .npy file"},
		{"generate base.gguf --prompt-file old.npy --logits old.npy", exitUsage, "the input"},
		{"generate base.gguf --prompt abcdef --context 4 --logits old.npy", exitFailure, "context"},
		{"generate base.gguf --prompt a --context 4 --max-tokens 9", exitFailure, "context"},
		{"generate base.gguf --prompt-file ids.gguf", exitFailure, "not text"},
		{"generate ids.gguf --prompt a", exitFailure, "--prompt-tokens"},
		{"generate models/bsae.gguf --prompt a", exitFailure, "models/bsae.gguf does not exist"},
		{"chat base.gguf", exitFailure, "no chat template"},
		{"bench --depth 5", exitUsage, "--model"},
		{"bench --model ids.gguf train-mnist", exitUsage, "workloads"},
		{"bench --model ids.gguf --streams 0", exitUsage, "--streams"},
	} {
		o := invoke(t.Context(), "", c.line+" --device cpu")
		if o.code != c.code || !strings.Contains(o.errOut, c.phrase) {
			t.Errorf("tenon %s gave the code %d, want %d, and said: %s", c.line, o.code, c.code, o.errOut)
		}
	}
	if content, _ := os.ReadFile("old.npy"); string(content) != "old" {
		t.Errorf("a failed run left %q in place of the old logits", content)
	}
}
