package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/lm"
)

type generation struct {
	device   deviceFlags
	model    modelFlags
	sampling samplingFlags
	prompt   promptFlags
	logits   string
	json     bool
}

func generateCommand() *cobra.Command {
	var g generation
	command := &cobra.Command{
		Use:   "generate MODEL",
		Short: "Continue a text with a language model",
		Long: `Continue a text with a language model, and print the continuation. The prompt is
taken as it is, with no chat template. For a model without a vocabulary, give
--prompt-tokens; the output is then ids too.

` + modelHelp,
		Example: `  tenon generate HuggingFaceTB/SmolLM2-135M-Instruct --prompt 'The capital of France is' --max-tokens 20
  tenon generate model.gguf --prompt-file story.txt --temperature 0.8 --seed 1 --json
  tenon generate model.gguf --prompt-tokens 1,2,3 --max-tokens 0 --logits logits.npy`,
		Args: cobra.ExactArgs(1),
		RunE: g.run,
	}
	flags := command.Flags()
	g.device.register(flags)
	g.device.registerTuning(flags)
	g.model.register(flags)
	g.sampling.register(flags)
	g.prompt.register(flags)
	flags.StringVar(&g.logits, "logits", "", "write the float32 logits of every position of the prompt to a .npy `file`")
	flags.BoolVar(&g.json, "json", false, "print one JSON object, with prompt_tokens, tokens and text")
	return command
}

// A continuation is what --json prints. Its tokens end with the stop token, if the model gave one.
type continuation struct {
	PromptTokens []int  `json:"prompt_tokens"`
	Tokens       []int  `json:"tokens"`
	Text         string `json:"text"`
}

func (g *generation) run(command *cobra.Command, args []string) error {
	options, err := g.sampling.options()
	if err != nil {
		return err
	} else if err := g.prompt.read(command.InOrStdin()); err != nil {
		return err
	} else if err := checkLogitsPath(g.logits, args[0], g.prompt.file); err != nil {
		return err
	}
	ctx, out := command.Context(), command.OutOrStdout()
	return g.model.with(command, &g.device, args[0], func(_ *tenon.Device, model *lm.Model) (err error) {
		result := continuation{Tokens: []int{}}
		if result.PromptTokens, err = g.prompt.encode(model); err != nil {
			return err
		}
		if g.logits != "" {
			if err := saveLogits(ctx, g.logits, model, result.PromptTokens); err != nil {
				return err
			}
		}
		limited := command.Flags().Changed("max-tokens")
		if !limited || g.sampling.maxTokens > 0 {
			stream := out
			if g.json {
				stream = io.Discard
			}
			err = result.generate(ctx, stream, model, options)
		}
		if errors.Is(err, lm.ErrContextFull) && !limited && len(result.Tokens) > 0 {
			fmt.Fprintf(command.ErrOrStderr(), "tenon: the text ends here, as the context of %d tokens is full\n", model.Info().Context)
		} else if err != nil {
			return err
		}
		if !g.json {
			return nil
		}
		encoder := json.NewEncoder(out)
		encoder.SetEscapeHTML(false)
		return encoder.Encode(result)
	})
}

// generate continues the prompt, and prints each token as it comes.
func (c *continuation) generate(ctx context.Context, out io.Writer, model *lm.Model, options []lm.GenerateOption) error {
	_, noVocabulary := model.Tokenizer()
	var text strings.Builder
	defer func() {
		if c.Text = text.String(); len(c.Tokens) > 0 {
			fmt.Fprintln(out)
		}
	}()
	for token, err := range model.GenerateTokens(ctx, c.PromptTokens, options...) {
		if err != nil {
			return err
		}
		shown := token.Text
		if noVocabulary != nil {
			if shown = fmt.Sprint(token.ID); len(c.Tokens) > 0 {
				shown = "," + shown
			}
		}
		c.Tokens = append(c.Tokens, token.ID)
		text.WriteString(token.Text)
		if _, err := io.WriteString(out, shown); err != nil {
			return err
		}
	}
	return nil
}
