package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/textfile"
	"github.com/tenon/tenon/lm"
)

type conversation struct {
	device   deviceFlags
	model    modelFlags
	sampling samplingFlags
	system   string
}

func chatCommand() *cobra.Command {
	var c conversation
	command := &cobra.Command{
		Use:   "chat MODEL",
		Short: "Talk with a language model",
		Long: `Talk with a language model. Each line of input is a message, and a backslash at its
end joins the next line to it. /clear forgets the conversation, and /exit or Ctrl-D
ends it. Ctrl-C stops a reply. Only the replies go to standard output.

` + modelHelp,
		Example: `  tenon chat HuggingFaceTB/SmolLM2-135M-Instruct
  echo 'Name three rivers.' | tenon chat model.gguf --system 'Be brief.' --temperature 0`,
		Args: cobra.ExactArgs(1),
		RunE: c.run,
	}
	flags := command.Flags()
	c.device.register(flags)
	c.device.registerTuning(flags)
	c.model.register(flags)
	c.sampling.register(flags)
	flags.StringVar(&c.system, "system", "", "the `text` of a system message, which opens the conversation")
	return command
}

func (c *conversation) run(command *cobra.Command, args []string) error {
	options, err := c.sampling.options()
	if err != nil {
		return err
	}
	var opening []lm.Message
	if command.Flags().Changed("system") {
		opening = []lm.Message{{Role: lm.RoleSystem, Content: c.system}}
	}
	return c.model.with(command, &c.device, args[0], func(_ *tenon.Device, model *lm.Model) error {
		chat, err := model.NewChat(opening...)
		if errors.Is(err, lm.ErrNoChatTemplate) {
			return fmt.Errorf("%w; use 'tenon generate', or the model's instruction-tuned version", err)
		} else if err != nil {
			return err
		}
		defer chat.Close()
		return converse(command, chat, options)
	})
}

// converse answers each message of the input. At a terminal, a turn that fails does not end the chat.
func converse(command *cobra.Command, chat *lm.Chat, options []lm.GenerateOption) error {
	ctx, opening, hints := command.Context(), chat.Messages, io.Discard
	file, isFile := command.InOrStdin().(*os.File)
	atTerminal := isFile && term.IsTerminal(int(file.Fd()))
	if atTerminal {
		hints = command.ErrOrStderr()
	}
	fmt.Fprintln(hints, "Ctrl-C stops a reply, /clear starts again, and Ctrl-D ends the chat.")
	input := lineReader{in: bufio.NewReader(command.InOrStdin())}
	for {
		fmt.Fprint(hints, "\n> ")
		text, err := input.nextMessage(ctx)
		switch word := strings.TrimSpace(text); {
		case errors.Is(err, io.EOF) || word == "/exit":
			fmt.Fprintln(hints)
			return nil
		case err != nil:
			return err
		case word == "/clear":
			chat.Messages = opening
		case word != "":
			err = reply(ctx, command.OutOrStdout(), chat, text, options)
		}
		if errors.Is(err, lm.ErrContextFull) {
			err = fmt.Errorf("%w; /clear starts again", err)
		}
		if err != nil && (!atTerminal || ctx.Err() != nil) {
			return err
		} else if err != nil {
			fmt.Fprintln(hints, message(err))
		}
	}
}

// A lineReader reads lines as they arrive, in the encodings that textfile knows.
type lineReader struct {
	in    *bufio.Reader
	lines *bufio.Scanner
}

func (r *lineReader) start() error {
	var text io.Reader = r.in
	if first, _ := r.in.Peek(1); len(first) == 1 && first[0] >= 0xfe { // The mark of UTF-16, which only files have.
		content, err := io.ReadAll(r.in)
		if err != nil {
			return err
		}
		text = strings.NewReader(textfile.Decode(content))
	}
	r.lines = bufio.NewScanner(text)
	r.lines.Buffer(nil, maxPromptBytes)
	return nil
}

func (r *lineReader) readMessage() (string, error) {
	if r.lines == nil {
		if err := r.start(); err != nil {
			return "", err
		}
	}
	var joined []string
	for continues := true; continues && r.lines.Scan(); {
		var line string
		line, continues = strings.CutSuffix(textfile.Decode(r.lines.Bytes()), `\`)
		joined = append(joined, line)
	}
	if joined == nil && r.lines.Err() == nil {
		return "", io.EOF
	}
	return strings.Join(joined, "\n"), r.lines.Err()
}

// nextMessage reads in a goroutine of its own, as nothing can cancel a read.
func (r *lineReader) nextMessage(ctx context.Context) (string, error) {
	var text string
	done := make(chan error, 1)
	go func() {
		var err error
		text, err = r.readMessage()
		done <- err
	}()
	select {
	case <-ctx.Done():
		return "", ctx.Err()
	case err := <-done:
		return text, err
	}
}

// reply prints the answer to a message. After an interrupt, what has been printed stays in the conversation.
func reply(ctx context.Context, out io.Writer, chat *lm.Chat, text string, options []lm.GenerateOption) error {
	turn, end := interruptible(ctx)
	defer end()
	defer fmt.Fprintln(out)
	var said strings.Builder
	for token, err := range chat.Send(turn, text, options...) {
		if err != nil && turn.Err() != nil {
			if said.Len() > 0 {
				chat.Messages = append(chat.Messages, lm.Message{Role: lm.RoleUser, Content: text}, lm.Message{Role: lm.RoleAssistant, Content: said.String()})
			}
			return ctx.Err()
		} else if err != nil {
			return err
		} else if _, err := io.WriteString(io.MultiWriter(out, &said), token.Text); err != nil {
			return err
		}
	}
	return nil
}
