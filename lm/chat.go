package lm

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/tenon/tenon/internal/chattemplate"
	"github.com/tenon/tenon/tokenizer"
)

// ErrNoChatTemplate means that a model's files do not say how to lay out a conversation, as with most base models.
var ErrNoChatTemplate = errors.New("lm: the model has no chat template, so it can only continue a text")

// A Role says who speaks. Templates may know other words than these, such as "tool".
type Role string

// The roles that most templates know.
const (
	RoleSystem    Role = "system"
	RoleUser      Role = "user"
	RoleAssistant Role = "assistant"
)

// A Message is one turn of a chat. Its content is always plain text: neither a special token nor template syntax in it has any effect.
type Message struct {
	Role    Role
	Content string
}

// A Chat is a conversation with a model, for one goroutine at a time. Its fields may be changed between turns.
// It keeps its cache, so a turn computes only from the first token that differs from the turn before.
type Chat struct {
	// Messages holds the conversation so far.
	Messages []Message
	// Variables holds more values for the template, such as Qwen3's "enable_thinking". Unlike messages, they are trusted.
	Variables map[string]any

	template   *chattemplate.Template
	tokens     map[string]string
	vocabulary *tokenizer.Tokenizer
	sequence   *Sequence
}

// NewChat starts a conversation, which may have some messages already, such as one with [RoleSystem].
// It fails with [ErrNoChatTemplate] or [ErrNoVocabulary], or if the template is not valid.
func (m *Model) NewChat(messages ...Message) (*Chat, error) {
	source := m.ChatTemplate()
	if source.Text == "" {
		return nil, ErrNoChatTemplate
	}
	vocabulary, err := m.Tokenizer()
	if err != nil {
		return nil, err
	}
	template, err := chattemplate.Compile(source.Text)
	if err != nil {
		return nil, chatTemplateError(err)
	}
	return &Chat{Messages: slices.Clone(messages), template: template, tokens: source.Tokens, vocabulary: vocabulary, sequence: m.NewSequence()}, nil
}

func chatTemplateError(err error) error { return fmt.Errorf("lm: the model's chat template: %w", err) }

// Send gives the model a user's message, and yields the reply as [Model.Generate] does. When the loop ends, Messages has
// gained the message and the reply, or as much of the reply as came before a break. After an error, a cancellation
// included, Messages is as it was, and the chat can go on.
func (c *Chat) Send(ctx context.Context, text string, options ...GenerateOption) iter.Seq2[Token, error] {
	return c.answer(ctx, []Message{{RoleUser, text}}, options)
}

// Reply is like [Chat.Send], but answers Messages as they are.
func (c *Chat) Reply(ctx context.Context, options ...GenerateOption) iter.Seq2[Token, error] {
	return c.answer(ctx, nil, options)
}

func (c *Chat) answer(ctx context.Context, added []Message, options []GenerateOption) iter.Seq2[Token, error] {
	return func(yield func(Token, error) bool) {
		messages := slices.Concat(c.Messages, added)
		prompt, err := c.encode(ctx, messages)
		if err != nil {
			yield(Token{}, err)
			return
		}
		var reply strings.Builder
		for token, err := range c.sequence.Generate(ctx, prompt, options...) {
			if err != nil {
				yield(Token{}, err)
				return
			}
			if reply.WriteString(token.Text); !yield(token, nil) {
				break
			}
		}
		c.Messages = append(messages, Message{RoleAssistant, reply.String()})
	}
}

// Prompt returns the ids that [Chat.Reply] would continue. Unless a message has the text of a special token, they are those of
// apply_chat_template in transformers, with add_generation_prompt. A template that runs or grows without bound is an error.
func (c *Chat) Prompt(ctx context.Context) ([]int, error) { return c.encode(ctx, c.Messages) }

func (c *Chat) encode(ctx context.Context, messages []Message) ([]int, error) {
	if len(messages) == 0 {
		return nil, errors.New("lm: the chat has no message to answer")
	}
	variables := map[string]any{}
	for name, token := range c.tokens {
		variables[name] = token
	}
	maps.Copy(variables, c.Variables)
	turns := make([]chattemplate.Message, len(messages))
	for i, m := range messages {
		turns[i] = chattemplate.Message{Role: string(m.Role), Content: m.Content}
	}
	ids, err := c.template.Encode(ctx, c.vocabulary, turns, variables)
	if ctx.Err() != nil {
		return nil, ctx.Err()
	} else if err != nil {
		return nil, chatTemplateError(err)
	}
	return ids, nil
}

// Close gives the chat's cache back to the model.
func (c *Chat) Close() { c.sequence.Close() }
