package lm

import (
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/tenon/tenon"
)

// The limits on a model's sizes.
const (
	maxLayers     = 1 << 10
	maxHeads      = 1 << 10
	maxHeadWidth  = 256
	maxWidth      = 1 << 16
	maxHidden     = 1 << 20
	maxVocabulary = 1 << 22
	maxContext    = 1 << 24 // float32 holds every position up to it
)

// A config says what a model computes. Every family is the same decoder with other settings.
type config struct {
	architecture                string
	vocabulary, context         int
	width, hidden               int // of the residual stream, and of the feed-forward layer
	heads, keyHeads, headWidth  int
	windows                     []int // for each layer, the keys that a query sees, or 0 for all
	epsilon                     float64
	activation                  tenon.Activation
	attentionScale              float64
	embeddingScale, logitCap    float64 // 0 for none
	rotary                      rotary
	windowRotary                *rotary // if layers with a window have their own
	interleaved                 bool    // the rotation pairs neighbours, and not the two halves of a head
	tied                        bool    // the output layer is the table of embeddings
	headNorms                   bool    // each head of the queries and keys is normalised
	resultNorms                 bool    // the results of attention and of the feed-forward layer are normalised
	normOffset                  float32 // is added to the stored weights of every norm
	qkvBias, outputBias, ffBias bool
}

// A family completes the settings that all families share.
type family struct {
	// defaults has the values that transformers gives to keys that config.json lacks.
	defaults         map[string]any
	fromJSON, inGGUF func(*settings, *config)
}

// The families, by config.json's model_type and by GGUF's general.architecture.
var (
	folderFamilies = map[string]*family{
		"llama": &llama, "mistral": &mistral, "qwen2": &qwen2, "qwen3": &qwen3, "gemma3_text": &gemma3, "gemma3": &gemma3,
	}
	ggufFamilies = map[string]*family{"llama": &llama, "qwen2": &qwen2, "qwen3": &qwen3, "gemma3": &gemma3}
)

func findFamily(families map[string]*family, architecture string) (*family, error) {
	f := families[architecture]
	if f == nil {
		return nil, fmt.Errorf("the architecture %.100q is %w; these are: %q", architecture, ErrUnsupported, slices.Sorted(maps.Keys(families)))
	}
	return f, nil
}

// checkHeads checks the sizes of attention, and sets its usual scale.
func (c *config) checkHeads(s *settings) {
	switch {
	case c.heads%c.keyHeads != 0:
		s.fail("%d heads cannot share %d key heads evenly", c.heads, c.keyHeads)
	case c.headWidth < 2 || c.headWidth%2 != 0 || c.headWidth > maxHeadWidth:
		s.fail("a head has %d features, but it must have an even number from 2 to the limit of %d", c.headWidth, maxHeadWidth)
		c.headWidth = 2
	}
	c.attentionScale = 1 / math.Sqrt(float64(c.headWidth))
}

// setWindows gives a window to the layers that slide.
func (c *config) setWindows(window int, slides func(layer int) bool) {
	for i := range c.windows {
		if c.windows[i] = 0; slides(i) {
			c.windows[i] = min(window, maxContext)
		}
	}
}

// readWindows is setWindows for config.json, where layer_types overrules the family's pattern.
func (c *config) readWindows(s *settings, window int, slides func(layer int) bool) {
	if types := s.list("layer_types"); types != nil {
		if len(types) != len(c.windows) {
			s.invalid("layer_types", fmt.Sprintf("a list of %d", len(c.windows)))
			return
		}
		for _, t := range types {
			if t != "full_attention" && t != "sliding_attention" {
				s.fail("%slayer_types has %.100q, which is %w", s.prefix, fmt.Sprint(t), ErrUnsupported)
			} else if t == "sliding_attention" && window == 0 {
				s.fail("%slayer_types has sliding_attention, but no sliding_window is in use", s.prefix)
			}
		}
		slides = func(layer int) bool { return types[layer] == "sliding_attention" }
	}
	c.setWindows(window, slides)
}

func everyLayer(int) bool { return true }
