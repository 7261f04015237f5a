// Package lm runs language models: Llama, Mistral, SmolLM2, Qwen2, Qwen3 and Gemma 3, from a GGUF file or a Hugging Face folder.
//
//	model, err := lm.Load(dev, "model.gguf")
//	...
//	for token, err := range model.Generate(ctx, "Once upon a time", lm.MaxTokens(100)) {
//		...
//		fmt.Print(token.Text)
//	}
//
// Requests from many goroutines share the weights and are decoded together. The package uses only
// tenon's public operators, so another architecture can be written in the same way.
package lm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/tokenizer"
)

// These are wrapped by the package's errors, for [errors.Is].
var (
	// ErrUnsupported is for an architecture, a setting, a tensor or a type that is not implemented.
	ErrUnsupported = errors.New("not supported")
	// ErrContextFull ends a request whose tokens do not fit the context.
	ErrContextFull = errors.New("the context is full")
	// ErrCacheFull ends a request whose tokens do not fit the device's memory, or [MaxCacheBytes].
	ErrCacheFull = errors.New("the cache is full")
	// ErrNotFinite ends a request whose logits hold a NaN or an infinity.
	ErrNotFinite = errors.New("the logits are not finite")
	// ErrNoVocabulary is for text that is given to a model without a usable tokenizer.
	ErrNoVocabulary = errors.New("the model has no usable vocabulary")
	// ErrClosed is for a model or a sequence that was closed.
	ErrClosed = errors.New("closed")
)

// A Model is a language model on a device. It is safe for any number of goroutines.
type Model struct {
	info       Info
	vocabulary vocabulary
	defaults   generation
	engine     *engine
}

// Info describes a loaded model.
type Info struct {
	Architecture string // as the file names it, such as "llama"
	Layers       int
	Vocabulary   int // the number of token ids, and so of logits
	Context      int // the most tokens in one sequence
	// WeightBytes is the memory that the weights take on the device.
	WeightBytes int64
	// CacheBytesPerToken is the memory that each token of a sequence takes there.
	CacheBytesPerToken int64
}

// An Option changes how [Load] sets a model up.
type Option func(*loadOptions)

type loadOptions struct {
	format              tenon.BlockFormat
	fullPrecision       bool
	context, cacheBytes int
}

// Quantize rounds float matrices to "Q8_0", "Q4_0", "BF16" or "F16" as they load. Those that the file has quantised stay as they are.
// With "Q4_0", the output layer gets "Q8_0", as it suffers most from rounding.
func Quantize(format tenon.BlockFormat) Option { return func(o *loadOptions) { o.format = format } }

// FullPrecision keeps all activations and the cache in float32, and rounds nothing in products. That is slower. It is already
// the default for F32 weights on a GPU, and for any float weights on the CPU.
func FullPrecision() Option { return func(o *loadOptions) { o.fullPrecision = true } }

// MaxContext sets the most tokens in one sequence, up to 2²⁴. The default, or 0, is the length that the model was made for.
// A long context takes no memory until it is used.
func MaxContext(tokens int) Option { return func(o *loadOptions) { o.context = tokens } }

// MaxCacheBytes caps the cache of all sequences together. The default, or 0, is all that the device has.
func MaxCacheBytes(bytes int) Option { return func(o *loadOptions) { o.cacheBytes = bytes } }

func (o *loadOptions) check() error {
	switch formats := []tenon.BlockFormat{"Q8_0", "Q4_0", "BF16", "F16"}; {
	case o.format != "" && !slices.Contains(formats, o.format):
		return fmt.Errorf("quantising to %q is %w; use one of %q", o.format, ErrUnsupported, formats)
	case o.context < 0 || o.context > maxContext:
		return fmt.Errorf("the context must be from 1 to %d tokens, not %d", maxContext, o.context)
	case o.cacheBytes < 0:
		return fmt.Errorf("the cache's limit is negative: %d", o.cacheBytes)
	}
	return nil
}

// Load reads a model onto a device. The path is a GGUF file, any part of a split one, or a folder with config.json and safetensors
// files. Every setting, shape and type is checked before the first weight is read, and what would change the result and is not
// implemented is an [ErrUnsupported] that names it.
//
// The limits are 1,024 layers, 1,024 heads of up to 256 features, a width of 2¹⁶, a feed-forward width of 2²⁰ and 2²² token ids.
func Load(dev *tenon.Device, path string, options ...Option) (*Model, error) {
	var o loadOptions
	for _, option := range options {
		option(&o)
	}
	if err := o.check(); err != nil {
		return nil, fmt.Errorf("lm: %w", err)
	}
	m, err := load(dev, path, &o)
	if err != nil {
		return nil, fmt.Errorf("lm: loading %s: %w", path, err)
	}
	return m, nil
}

func load(dev *tenon.Device, path string, o *loadOptions) (*Model, error) {
	if dev == nil {
		return nil, errors.New("the device is nil")
	}
	stat, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	open := openGGUF
	if stat.IsDir() {
		open = openFolder
	}
	source, err := open(path)
	if err != nil {
		return nil, err
	}
	defer source.close()
	d, plan, err := planDecoder(source, o, dev.Name() == "cpu")
	if err != nil {
		return nil, err
	}
	m := &Model{}
	if m.vocabulary, m.defaults, err = source.readText(); err != nil {
		return nil, err
	}
	if err := dev.Infer(context.Background(), plan.load); err != nil {
		d.free()
		return nil, err
	}
	m.info = Info{
		Architecture: d.architecture, Layers: len(d.layers), Vocabulary: d.vocabulary, Context: cmp.Or(o.context, d.context),
		WeightBytes: int64(d.bytes), CacheBytesPerToken: int64(d.cacheBytesPerToken()),
	}
	m.engine = newEngine(dev, d, m.info.Context, o.cacheBytes)
	return m, nil
}

// Info describes the model.
func (m *Model) Info() Info { return m.info }

// Tokenizer returns the model's tokenizer, or an [ErrNoVocabulary] that says why there is none. The model then still runs on token ids.
func (m *Model) Tokenizer() (*tokenizer.Tokenizer, error) {
	if m.vocabulary.tokenizer == nil {
		return nil, fmt.Errorf("lm: %w: %w", ErrNoVocabulary, m.vocabulary.whyNone)
	}
	return m.vocabulary.tokenizer, nil
}

// ChatTemplate returns the template that turns the messages of a chat into the model's prompt.
func (m *Model) ChatTemplate() ChatTemplate { return m.vocabulary.template.clone() }

// StopTokens returns the ids that end generation by default.
func (m *Model) StopTokens() []int { return slices.Clone(m.defaults.stopTokens) }

// CacheBytes returns the memory that the cache takes on the device now. It grows with the tokens of all sequences,
// and shrinks about a second after they are dropped.
func (m *Model) CacheBytes() int64 { return int64(m.engine.cacheBytes()) }

// Close ends all requests with [ErrClosed], waits for the step that is running, and frees the model's memory.
func (m *Model) Close() error {
	m.engine.close()
	return nil
}
