package hub

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
)

const (
	wholeWeights = "model.safetensors"
	shardIndex   = "model.safetensors.index.json"
	usualChoice  = "Q4_K_M"
)

var settingsFiles = []string{
	"config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json",
	"special_tokens_map.json", "chat_template.jinja", "chat_template.json",
}

func findLanguageModel(s snapshot, choice string) (string, error) {
	if choice != "" || !s.has("config.json") || !s.has(wholeWeights) && !s.has(shardIndex) {
		return findGGUF(s, choice)
	}
	weights, err := weightFiles(s)
	if err != nil {
		return "", err
	}
	settings := slices.DeleteFunc(slices.Clone(settingsFiles), func(file string) bool { return !s.has(file) })
	for _, file := range slices.Concat(settings, weights) {
		if _, err := s.get(file); err != nil {
			return "", err
		}
	}
	return s.folder, nil
}

func weightFiles(s snapshot) ([]string, error) {
	if s.has(wholeWeights) {
		return []string{wholeWeights}, nil
	}
	path, err := s.get(shardIndex)
	if err != nil {
		return nil, err
	}
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var index struct {
		Shards map[string]string `json:"weight_map"`
	}
	if err := json.Unmarshal(content, &index); err != nil {
		return nil, fmt.Errorf("%s: %w", shardIndex, err)
	}
	return slices.Compact(slices.Sorted(maps.Values(index.Shards))), nil
}

// ggufEnding matches what follows a model's name in that of its file, or of one of its parts.
var ggufEnding = regexp.MustCompile(`(?i)(-\d{5}-of-\d{5})?\.gguf$`)

func findGGUF(s snapshot, choice string) (string, error) {
	parts := map[string][]string{}
	for _, file := range s.files {
		// The files named mmproj hold a model's image encoder.
		if ending := ggufEnding.FindString(file); ending != "" && !strings.Contains(file, "mmproj") {
			model := strings.TrimSuffix(file, ending)
			parts[model] = append(parts[model], file)
		}
	}
	model, err := chooseGGUF(slices.Sorted(maps.Keys(parts)), choice)
	if err != nil {
		return "", err
	}
	var path string
	for _, file := range parts[model] {
		if path, err = s.get(file); err != nil {
			return "", err
		}
	}
	return path, nil
}

// chooseGGUF picks a model by its file's name, or by the end of that name, such as Q8_0.
func chooseGGUF(models []string, choice string) (string, error) {
	wanted := ggufEnding.ReplaceAllString(choice, "")
	switch {
	case len(models) == 0 && choice == "":
		return "", errors.New("it has neither config.json with " + wholeWeights + ", nor a GGUF file")
	case len(models) == 0:
		return "", errors.New("it has no GGUF file")
	case slices.Contains(models, wanted):
		return wanted, nil
	case choice == "" && len(models) == 1:
		return models[0], nil
	case choice == "":
		wanted = usualChoice
	}
	matching := slices.DeleteFunc(slices.Clone(models), func(model string) bool {
		before, found := strings.CutSuffix(strings.ToLower("/"+model), strings.ToLower(wanted))
		return !found || strings.TrimRight(before, "-./_") == before
	})
	if len(matching) != 1 {
		return "", fmt.Errorf("%d of its GGUF files match %q; after the name, add a colon and one of: %s", len(matching), wanted, strings.Join(models, ", "))
	}
	return matching[0], nil
}
