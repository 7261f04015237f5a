// Classify says what photos show, with a ResNet-50 that is built from nn's layers and timm's weights.
//
//	go run ./classify cat.jpg
package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os"
	"slices"
	"strconv"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/examples/pretrained/internal/weights"
	"github.com/tenon/tenon/nn"
)

// timm's files do not name the classes. Microsoft's, for the same classes, do.
const defaultModel, defaultLabels, shown = "timm/resnet50.a1_in1k", "microsoft/resnet-50", 3

func main() {
	model := flag.String("model", defaultModel, "a name on huggingface.co, or a folder with model.safetensors")
	labels := flag.String("labels", defaultLabels, "the same, for a config.json whose id2label names the classes; empty for numbers alone")
	device := flag.String("device", "auto", "auto, cpu, cuda or cuda:N")
	flag.Parse()
	log.SetFlags(0)
	if flag.NArg() == 0 {
		log.Fatal("name one photo or more: JPEG, PNG, GIF or WebP")
	}
	ctx := context.Background()
	all, err := classify(ctx, *device, *model, flag.Args())
	if err != nil {
		log.Fatal(err)
	}
	names, err := readLabels(ctx, *labels)
	if err != nil {
		log.Print("the classes have only numbers: ", err)
	}
	for i, chances := range all {
		fmt.Println(flag.Arg(i))
		for range shown {
			best := slices.Index(chances, slices.Max(chances))
			fmt.Printf("  %5.1f%%  %3d  %s\n", 100*chances[best], best, names[strconv.Itoa(best)])
			chances[best] = -1
		}
	}
}

// classify returns each photo's probability of each class.
func classify(ctx context.Context, device, model string, photos []string) (all [][]float32, err error) {
	path, err := weights.Find(ctx, model, "model.safetensors")
	if err != nil {
		return nil, err
	}
	dev, err := tenon.Open(device)
	if err != nil {
		return nil, err
	}
	defer func() { _ = dev.Close() }()
	err = dev.Infer(ctx, func(s *tenon.Scope) error {
		net := newResNet50(s)
		if err := nn.Load(s, path, net, nil); err != nil {
			return err
		}
		for _, photo := range photos {
			pixels, err := readPhoto(photo)
			if err != nil {
				return err
			}
			s.Nested(func(s *tenon.Scope) {
				x := s.Permute(tenon.FromSlice(s, pixels, 1, side, side, 3), 0, 3, 1, 2)
				all = append(all, tenon.ToSlice[float32](s, s.Softmax(net.forward(s, x), 1)))
			})
		}
		return nil
	})
	return all, err
}

func readLabels(ctx context.Context, model string) (map[string]string, error) {
	if model == "" {
		return nil, nil
	}
	path, err := weights.Find(ctx, model, "config.json")
	if err != nil {
		return nil, err
	}
	data, err := os.ReadFile(path)
	var config struct{ ID2Label map[string]string }
	if err == nil {
		err = json.Unmarshal(data, &config)
	}
	return config.ID2Label, err
}
