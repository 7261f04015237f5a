package lm

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/safetensors"
)

// openFolder opens a model as transformers saves it.
func openFolder(folder string) (*source, error) {
	if exists(folder, "adapter_config.json") {
		return nil, fmt.Errorf("adapter_config.json: an adapter is %w; merge it into its base model", ErrUnsupported)
	} else if !exists(folder, "config.json") {
		return nil, errors.New("the folder has no config.json; for a GGUF model, name the file")
	}
	top, err := readSettings(folder, "config.json")
	if err != nil {
		return nil, err
	}
	c, text, err := readFolderConfig(top)
	if err != nil {
		return nil, err
	}
	file, err := openWeights(folder)
	if err != nil {
		return nil, err
	}
	src := &source{config: c, raw: file.Raw, tensors: map[string]storedTensor{}, close: func() { _ = file.Close() }}
	src.readText = func() (vocabulary, generation, error) { return readFolderText(folder, top, text) }
	formats := map[tenon.DType]tenon.BlockFormat{tenon.Float32: "F32", tenon.Float16: "F16", tenon.BFloat16: "BF16"}
	for _, name := range file.Names() {
		inner := strings.TrimPrefix(name, "model.")
		if strings.HasPrefix(inner, "vision_tower.") || strings.HasPrefix(inner, "multi_modal_projector.") || strings.HasSuffix(name, "rotary_emb.inv_freq") {
			continue
		}
		t, shape := file.Describe(name)
		format, known := formats[t]
		if !known {
			src.close()
			return nil, fmt.Errorf("the tensor %q has the type %s, which is %w", name, file.TypeName(name), ErrUnsupported)
		}
		src.tensors[name] = storedTensor{format: format, shape: shape}
	}
	src.nameFolderTensors()
	if err := src.findTiedTable(); err != nil {
		src.close()
		return nil, err
	}
	return src, nil
}

func exists(folder, name string) bool {
	_, err := os.Lstat(filepath.Join(folder, name))
	return err == nil
}

func openWeights(folder string) (*safetensors.File, error) {
	for _, name := range []string{"model.safetensors", "model.safetensors.index.json"} {
		if exists(folder, name) {
			return safetensors.Open(filepath.Join(folder, name))
		}
	}
	if exists(folder, "pytorch_model.bin") || exists(folder, "pytorch_model.bin.index.json") {
		return nil, fmt.Errorf("pytorch_model.bin: pickled weights are %w; save the model as safetensors", ErrUnsupported)
	}
	return nil, errors.New("the folder has neither model.safetensors nor model.safetensors.index.json")
}

// readFolderConfig reads config.json. It also returns the text model's settings, which a model with a vision tower nests.
func readFolderConfig(top *settings) (config, *settings, error) {
	c := config{architecture: top.text("model_type", ""), activation: tenon.SiLU}
	if c.architecture == "" {
		top.invalid("model_type", "the name of an architecture")
		return c, nil, *top.err
	}
	f, err := findFamily(folderFamilies, c.architecture)
	if err != nil {
		return c, nil, err
	}
	s := top
	if c.architecture == "gemma3" {
		s = top.object("text_config")
		s.refuseUnless("model_type", "gemma3_text")
	}
	s.setDefaults(f.defaults)
	for _, level := range []*settings{top, s} {
		level.refuseIfSet("quantization_config", "quantization", "num_local_experts", "num_experts", "use_bidirectional_attention",
			"rope_interleaved", "per_layer_config")
		level.refuseUnless("is_causal", true)
		level.refuseUnless("partial_rotary_factor", 1.0)
	}
	c.vocabulary, c.context = s.size("vocab_size", maxVocabulary), min(s.size("max_position_embeddings", 1<<53), maxContext)
	c.width, c.hidden = s.size("hidden_size", maxWidth), s.size("intermediate_size", maxHidden)
	c.windows = make([]int, s.size("num_hidden_layers", maxLayers))
	c.heads = s.size("num_attention_heads", maxHeads)
	c.keyHeads, c.headWidth = s.sizeOr("num_key_value_heads", maxHeads, c.heads), s.sizeOr("head_dim", maxHeadWidth, c.width/c.heads)
	c.epsilon = s.number("rms_norm_eps", 1e-6)
	c.tied = top.flag("tie_word_embeddings", s.flag("tie_word_embeddings", false))
	c.checkHeads(s)
	f.fromJSON(s, &c)
	return c, s, *s.err
}

func (src *source) nameFolderTensors() {
	body, head := "model.", ""
	// These are Gemma 3 with its vision tower, in two versions, and a model that was saved without its output layer.
	for _, prefixes := range [][2]string{{"language_model.model.", "language_model."}, {"model.language_model.", ""}, {"", ""}} {
		if src.has(prefixes[0] + "norm.weight") {
			body, head = prefixes[0], prefixes[1]
		}
	}
	if src.has("lm_head.weight") {
		head = ""
	}
	src.names = tensorNames{
		embedding: body + "embed_tokens", finalNorm: body + "norm", output: head + "lm_head", layer: body + "layers.",
		attentionNorm: "input_layernorm", queryNorm: "self_attn.q_norm", keyNorm: "self_attn.k_norm",
		query: "self_attn.q_proj", key: "self_attn.k_proj", value: "self_attn.v_proj", attentionOutput: "self_attn.o_proj",
		feedForwardNorm: "post_attention_layernorm", gate: "mlp.gate_proj", up: "mlp.up_proj", down: "mlp.down_proj",
	}
	if n := &src.names; src.config.resultNorms {
		n.attentionResultNorm, n.feedForwardNorm, n.feedForwardResultNorm = "post_attention_layernorm", "pre_feedforward_layernorm", "post_feedforward_layernorm"
	}
}

// findTiedTable handles tied embeddings that are stored under the output layer's name, or under both names.
// If the two copies differ, transformers leaves them untied, and so does this.
func (src *source) findTiedTable() (err error) {
	embedding, output := src.names.embedding+".weight", src.names.output+".weight"
	switch {
	case !src.config.tied || !src.has(output):
	case !src.has(embedding):
		src.names.embedding = src.names.output
	default:
		if src.config.tied, err = src.sameBytes(embedding, output); src.config.tied {
			delete(src.tensors, output)
		}
	}
	return err
}

func (src *source) sameBytes(nameA, nameB string) (bool, error) {
	a, errA := src.raw(nameA)
	b, errB := src.raw(nameB)
	if err := errors.Join(errA, errB); err != nil || a.Size() != b.Size() {
		return false, err
	}
	const piece = 1 << 20
	pieceA, pieceB := make([]byte, piece), make([]byte, piece)
	for left := a.Size(); left > 0; left -= piece {
		n := min(left, piece)
		_, errA = io.ReadFull(a, pieceA[:n])
		_, errB = io.ReadFull(b, pieceB[:n])
		if err := errors.Join(errA, errB); err != nil || !bytes.Equal(pieceA[:n], pieceB[:n]) {
			return false, err
		}
	}
	return true, nil
}
