// Package chattemplate turns a conversation into token ids with a model's Jinja template, as transformers does.
//
// The library ardanlabs/jinja runs the template. It has no limits, and a template comes from a downloaded file, so the
// source is first rewritten to call the checks in this package. The same step corrects where the library differs from Jinja.
package chattemplate

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"

	"github.com/tenon/tenon/tokenizer"
)

// A Template is safe for any number of goroutines.
type Template struct {
	program  *jinja.Template
	literals []string // the source's text and strings, which the program reads from a list
}

// A Message is one turn. Its content may come from anyone.
type Message struct{ Role, Content string }

// Compile checks a template's syntax.
func Compile(source string) (t *Template, err error) {
	defer recoverInto(&err)
	if len(source) > maxSourceBytes {
		return nil, fmt.Errorf("it has %d bytes, and the limit is %d", len(source), maxSourceBytes)
	}
	rewritten, literals := rewrite(scan(source))
	program, err := jinja.Compile(rewritten)
	return &Template{program, literals}, err
}

var rolePattern = regexp.MustCompile(`^\w+$`)

// Encode returns the ids of a conversation, which end where the assistant's reply begins. Variables are those that the
// template reads besides the messages, such as bos_token. No special token is made from the content of a message.
func (t *Template) Encode(ctx context.Context, vocabulary *tokenizer.Tokenizer, messages []Message, variables map[string]any) ([]int, error) {
	messages = slices.Clone(messages)
	for i, m := range messages {
		if !rolePattern.MatchString(m.Role) {
			return nil, fmt.Errorf("message %d has the role %.50q, which is not a word such as user", i, m.Role)
		}
		messages[i].Content = string([]rune(m.Content)) // The tokenizer, too, reads a bad byte as U+FFFD.
	}
	plain := input{t.literals, messages, variables}
	text, err := t.render(ctx, plain)
	if err != nil {
		return nil, err
	}
	// To learn which characters come from messages, render again with a stand-in for each of them.
	d := newDisguise(plain)
	if disguised, err := t.render(ctx, plain.withContents(d.hide)); err == nil && d.reveal(disguised) == text && !d.exhausted {
		return vocabulary.EncodeParts(d.parts(disguised, false)...), nil
	}
	// That changed the text, so the template looks into the messages. Use stand-ins for the template's own special tokens instead.
	disguised, err := t.render(ctx, plain.withLiterals(func(literal string) string {
		trusted, untrusted := tokenizer.Part{Text: literal, AllowSpecial: true}, tokenizer.Part{Text: literal}
		if slices.Equal(vocabulary.EncodeParts(trusted), vocabulary.EncodeParts(untrusted)) {
			return literal
		}
		return d.hide(literal)
	}))
	if err != nil {
		return nil, err
	} else if d.exhausted {
		return nil, errors.New("the messages have too many different characters")
	}
	return vocabulary.EncodeParts(d.parts(disguised, true)...), nil
}

// An input is all that a program reads.
type input struct {
	literals  []string
	messages  []Message
	variables map[string]any
}

func (in input) withContents(change func(string) string) input {
	in.messages = slices.Clone(in.messages)
	for i, m := range in.messages {
		in.messages[i].Content = change(m.Content)
	}
	return in
}

// withLiterals changes the template's own strings, and the variables that are strings.
func (in input) withLiterals(change func(string) string) input {
	changed := input{messages: in.messages, variables: map[string]any{}}
	for _, literal := range in.literals {
		changed.literals = append(changed.literals, change(literal))
	}
	for name, value := range in.variables {
		if text, isText := value.(string); isText {
			value = change(text)
		}
		changed.variables[name] = value
	}
	return changed
}

func (t *Template) render(ctx context.Context, in input) (text string, err error) {
	defer recoverInto(&err)
	scope := map[string]jinja.Value{"add_generation_prompt": jinja.NewBool(true), "tools": jinja.None(), "documents": jinja.None()}
	for name, value := range in.variables {
		if !strings.HasPrefix(name, reserved) {
			scope[name] = jinja.FromGoValue(value)
		}
	}
	var messages []jinja.Value
	for _, m := range in.messages {
		message := jinja.NewDict()
		message.AsDict().Set("role", jinja.NewString(m.Role))
		message.AsDict().Set("content", jinja.NewString(m.Content))
		messages = append(messages, message)
	}
	scope["messages"] = jinja.NewList(messages)
	b := newBudget(ctx, scope)
	scope[reserved+"literals"] = stringList(in.literals)
	for name, fn := range b.helpers() {
		scope[reserved+name] = jinja.NewCallable(name, func(args []jinja.Value, named map[string]jinja.Value) (jinja.Value, error) {
			return fn(arguments{args, named}), nil
		})
	}
	if text, err = t.program.RenderValues(scope); err == nil {
		b.allow(len(text))
	}
	return text, err
}

// refuse ends the compiling or the rendering. It panics, as the library drops the errors of some expressions.
func refuse(format string, args ...any) { panic(fmt.Errorf(format, args...)) }

// recoverInto turns a refusal into an error. The library panics too, on some filters with few arguments.
func recoverInto(err *error) {
	switch cause := recover().(type) {
	case nil:
	case error:
		*err = cause
	default:
		*err = fmt.Errorf("%v", cause)
	}
}
