package lm

import (
	"context"
	"errors"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/internal/ggufbuild"
)

// Like Qwen3's, this template rewrites earlier turns: it cuts every reply but the latest.
const chatTestTemplate = `{{ bos_token }}{{ title }}{% for m in messages %}
{{ raise_exception('rude') if m.content == 'rude' }}{{ m.content[:2] if m.role == 'assistant' and loop.revindex > 2 else m.content }}</s>
{%- endfor %}`

func chatTestModel(t *testing.T, template any) *Model {
	t.Helper()
	path := filepath.Join(t.TempDir(), "model.gguf")
	if err := os.WriteFile(path, ggufbuild.TinyModel(map[string]any{"tokenizer.chat_template": template}), 0o600); err != nil {
		t.Fatal(err)
	}
	model, err := Load(devicetest.Open(t, "cpu"), path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = model.Close() })
	return model
}

func chatReply(tokens iter.Seq2[Token, error]) (text string, err error) {
	for token, err := range tokens {
		if err != nil {
			return text, err
		}
		text += token.Text
	}
	return text, nil
}

func TestChatMatchesAFreshChatAtEveryTurn(t *testing.T) {
	model, ctx := chatTestModel(t, chatTestTemplate), t.Context()
	chat, _ := model.NewChat(Message{RoleSystem, "Be brief."})
	defer chat.Close()
	for _, text := range []string{"one", "two</s>", "three", "four"} {
		fresh, _ := model.NewChat(append(slices.Clone(chat.Messages), Message{RoleUser, text})...)
		prompt, _ := fresh.Prompt(ctx)
		want, _ := chatReply(fresh.Reply(ctx, MaxTokens(8)))
		fresh.Close()
		got, err := chatReply(chat.Send(ctx, text, MaxTokens(8)))
		if err != nil || got == "" || got != want || !slices.Equal(chat.Messages, fresh.Messages) {
			t.Fatalf("after %q: got %q and the error %v, want %q", text, got, err, want)
		}
		if cached := chat.sequence.Tokens(); len(cached) < len(prompt) || !slices.Equal(cached[:len(prompt)], prompt) {
			t.Errorf("after %q, the cache has %v, which does not start with the prompt %v", text, cached, prompt)
		}
		if special := slices.DeleteFunc(prompt, func(id int) bool { return id > 1 }); len(special) != len(chat.Messages) || special[1] != 1 {
			t.Errorf("the prompt has the special tokens %v, want one <s>, and one </s> for each message", special)
		}
	}
	before, _ := chat.Prompt(ctx)
	chat.Variables = map[string]any{"title": "abc"}
	if after, _ := chat.Prompt(ctx); len(after) != len(before)+3 {
		t.Errorf("a variable of 3 characters turned %d tokens into %d", len(before), len(after))
	}
}

func TestChatGoesOnAfterAFailedTurn(t *testing.T) {
	model, ctx := chatTestModel(t, chatTestTemplate), t.Context()
	chat, _ := model.NewChat()
	defer chat.Close()
	want, _ := chatReply(chat.Send(ctx, "hello", MaxTokens(8)))
	chat.Messages = nil

	turn, cancel := context.WithCancel(ctx)
	defer cancel()
	var last error
	for _, last = range chat.Send(turn, "hello") {
		cancel()
	}
	_, refused := chatReply(chat.Send(ctx, "rude"))
	_, full := chatReply(chat.Send(ctx, "hello"))
	if !errors.Is(last, context.Canceled) || refused == nil || !strings.Contains(refused.Error(), "rude") || !errors.Is(full, ErrContextFull) {
		t.Errorf("got the errors %v; %v; %v", last, refused, full)
	}
	if got, err := chatReply(chat.Send(ctx, "hello", MaxTokens(8))); got != want || len(chat.Messages) != 2 {
		t.Errorf("got %q, the error %v and the messages %q, want %q", got, err, chat.Messages, want)
	}
	var first Token
	for first, last = range chat.Send(ctx, "more") {
		break
	}
	if last != nil || !slices.Equal(chat.Messages[2:], []Message{{RoleUser, "more"}, {RoleAssistant, first.Text}}) {
		t.Errorf("after a break, the messages are %q", chat.Messages)
	}
}

func TestChatNeedsAValidTemplate(t *testing.T) {
	if _, err := chatTestModel(t, nil).NewChat(); !errors.Is(err, ErrNoChatTemplate) {
		t.Errorf("got %v without a template", err)
	}
	if _, err := chatTestModel(t, "{% for %}").NewChat(); err == nil || !strings.Contains(err.Error(), "chat template: line 1") {
		t.Errorf("got %v for a broken template", err)
	}
}
