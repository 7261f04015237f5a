package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/onnx"
	"github.com/tenon/tenon/safetensors"
)

func inspectCommand() *cobra.Command {
	var asJSON, rewrites bool
	command := &cobra.Command{
		Use:   "inspect FILE",
		Short: "Show what a model or a file of arrays holds",
		Long: `Show an ONNX model's inputs, outputs and operators, and all that keeps it from
loading. For a .npy, .npz or .safetensors file, or an index of shards, list its arrays.
For a GGUF file, list its metadata and its tensors.`,
		Args: cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			report, err := describeFile(args[0])
			if err == nil && rewrites {
				report.Rewrites, err = reportRewrites(args[0])
			}
			if err != nil {
				return err
			} else if asJSON {
				return json.NewEncoder(command.OutOrStdout()).Encode(report)
			}
			return report.print(command.OutOrStdout())
		},
	}
	command.Flags().BoolVar(&asJSON, "json", false, "print one JSON object")
	command.Flags().BoolVar(&rewrites, "rewrites", false, "load the model on the CPU, and show which rewrites applied, and why others did not")
	return command
}

type fileReport struct {
	Producer    string           `json:"producer,omitempty"`
	Opset       int              `json:"opset,omitempty"`
	Inputs      []arrayReport    `json:"inputs,omitempty"`
	Defaults    []arrayReport    `json:"defaults,omitempty"`
	Outputs     []arrayReport    `json:"outputs,omitempty"`
	Operators   []operatorReport `json:"operators,omitempty"`
	Unsupported []string         `json:"unsupported,omitempty"`
	Rewrites    []rewriteReport  `json:"rewrites,omitempty"`
	GGUFVersion int              `json:"gguf_version,omitempty"`
	Metadata    map[string]any   `json:"metadata,omitempty"`
	Arrays      []arrayReport    `json:"arrays,omitempty"`
}

type arrayReport struct {
	Name  string `json:"name"`
	Type  string `json:"type"`
	Shape []int  `json:"shape"` // −1 for a size that may vary
	text  string
}

type operatorReport struct {
	Name      string `json:"name"`
	Nodes     int    `json:"nodes"`
	Supported bool   `json:"supported"`
	OnHost    string `json:"on_host,omitempty"`
}

type rewriteReport struct {
	Name     string          `json:"name"`
	Applied  int             `json:"applied"`
	Declined []refusalReport `json:"declined,omitempty"`
}

type refusalReport struct {
	Reason string `json:"reason"`
	Count  int    `json:"count"`
	First  string `json:"first,omitempty"`
}

func reportRewrites(path string) (reports []rewriteReport, err error) {
	dev, err := tenon.Open("cpu")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, dev.Close()) }()
	model, err := onnx.Load(dev, path)
	if err != nil {
		return nil, err
	}
	return rewritesOf(model), model.Close()
}

func rewritesOf(model *onnx.Model) (reports []rewriteReport) {
	for _, rewrite := range model.Info().Rewrites {
		r := rewriteReport{Name: rewrite.Name, Applied: rewrite.Applied}
		for _, refusal := range rewrite.Declined {
			r.Declined = append(r.Declined, refusalReport(refusal))
		}
		reports = append(reports, r)
	}
	return reports
}

func reportPorts(ports []onnx.Port) (reports []arrayReport) {
	for _, p := range ports {
		r := arrayReport{p.Name, "", p.Shape, strings.TrimPrefix(p.String(), p.Name+" ")}
		if p.Type != 0 {
			r.Type = p.Type.String()
		}
		reports = append(reports, r)
	}
	return reports
}

func reportArrays(arrays map[string]tenon.Array) []arrayReport {
	var ports []onnx.Port
	for _, name := range slices.Sorted(maps.Keys(arrays)) {
		ports = append(ports, onnx.Port{Name: name, Type: arrays[name].Type, Shape: append([]int{}, arrays[name].Shape...)})
	}
	return reportPorts(ports)
}

func describeFile(path string) (r fileReport, err error) {
	extension := strings.ToLower(filepath.Ext(path))
	if extension == ".gguf" || startsAsGGUF(path) {
		return describeGGUF(path)
	}
	switch extension {
	case ".npy", ".npz":
		arrays, err := loadArrays(path, strings.TrimSuffix(filepath.Base(path), filepath.Ext(path)))
		return fileReport{Arrays: reportArrays(arrays)}, err
	case ".safetensors", ".json":
		file, err := safetensors.Open(path)
		if err != nil {
			return r, err
		}
		arrays := map[string]tenon.Array{}
		for _, name := range file.Names() {
			t, shape := file.Describe(name)
			arrays[name] = tenon.Array{Type: t, Shape: shape}
		}
		return fileReport{Arrays: reportArrays(arrays)}, file.Close()
	}
	info, err := onnx.Inspect(path)
	r = fileReport{Producer: info.Producer, Opset: info.Opset, Unsupported: info.Unsupported}
	r.Inputs, r.Defaults, r.Outputs = reportPorts(info.Inputs), reportPorts(info.Defaults), reportPorts(info.Outputs)
	for _, o := range info.Operators {
		r.Operators = append(r.Operators, operatorReport(o))
	}
	return r, err
}

func (r fileReport) print(out io.Writer) error {
	table := newTable(out)
	if r.Outputs != nil {
		fmt.Fprintf(table, "opset %d, from %s\n", r.Opset, cmp.Or(r.Producer, "an unnamed producer"))
	}
	if r.GGUFVersion != 0 {
		r.printMetadata(table)
	}
	for i, list := range [][]arrayReport{r.Inputs, r.Defaults, r.Outputs, r.Arrays} {
		if len(list) > 0 {
			fmt.Fprintln(table, []string{"inputs", "inputs with a default", "outputs", "arrays"}[i])
		}
		for _, a := range list {
			fmt.Fprintf(table, "  %s\t%s\n", a.Name, a.text)
		}
	}
	if len(r.Operators) > 0 {
		fmt.Fprintln(table, "operators")
	}
	for _, o := range r.Operators {
		note := ""
		if !o.Supported {
			note = "  not supported"
		} else if o.OnHost != "" {
			note = "  on the host: " + o.OnHost
		}
		fmt.Fprintf(table, "  %s\t%d%s\n", o.Name, o.Nodes, note)
	}
	if len(r.Rewrites) > 0 {
		fmt.Fprintln(table, "rewrites")
	}
	for _, rewrite := range r.Rewrites {
		fmt.Fprintf(table, "  %s\t%d\n", rewrite.Name, rewrite.Applied)
		for _, refusal := range rewrite.Declined {
			fmt.Fprintf(table, "    declined\t%d  first at %q: %s\n", refusal.Count, refusal.First, refusal.Reason)
		}
	}
	if len(r.Unsupported) > 0 {
		fmt.Fprintf(table, "not supported\n  %s\n", strings.Join(r.Unsupported, "\n  "))
	}
	return table.Flush()
}
