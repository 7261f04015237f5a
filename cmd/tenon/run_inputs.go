package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/npy"
	"github.com/tenon/tenon/onnx"
)

// loadArrays reads an archive, or one array, to which it gives the name.
func loadArrays(path, name string) (map[string]tenon.Array, error) {
	if !isSingleArray(path) {
		return npy.LoadArchive(path)
	}
	a, err := npy.Load(path)
	return map[string]tenon.Array{name: a}, err
}

func readInput(argument string, ports []onnx.Port) (map[string]tenon.Array, error) {
	if _, err := os.Stat(argument); err != nil && strings.Contains(argument, "=") {
		name, path, _ := strings.Cut(argument, "=")
		a, err := npy.Load(path)
		return map[string]tenon.Array{name: a}, err
	}
	name := ""
	if len(ports) == 1 {
		name = ports[0].Name
	} else if isSingleArray(argument) {
		return nil, usagef("the model takes %v: say which one it is, as in --input NAME=%s", ports, argument)
	}
	return loadArrays(argument, name)
}

func (m *modelRun) gatherInputs(ctx context.Context, ports []onnx.Port) (map[string]tenon.Array, error) {
	if len(m.inputs) == 0 {
		return m.randomInputs(ctx, ports)
	}
	inputs := map[string]tenon.Array{}
	for _, argument := range m.inputs {
		arrays, err := readInput(argument, ports)
		if err != nil {
			return nil, err
		}
		for name, a := range arrays {
			if _, twice := inputs[name]; twice {
				return nil, usagef("the input %q is given twice", name)
			}
			inputs[name] = a
		}
	}
	return inputs, nil
}

func (m *modelRun) statedShapes(ports []onnx.Port) (map[string][]int, error) {
	shapes := map[string][]int{}
	for _, argument := range m.shapes {
		name, sizes, found := strings.Cut(argument, "=")
		if !found || !slices.ContainsFunc(ports, func(p onnx.Port) bool { return p.Name == name }) {
			return nil, usagef("--shape %s must be NAME=SIZES for one of %v", argument, ports)
		}
		shapes[name] = []int{}
		for _, text := range strings.FieldsFunc(sizes, func(r rune) bool { return r == ',' || r == 'x' }) {
			size, err := strconv.Atoi(text)
			if err != nil || size < 0 {
				return nil, usagef("--shape %s: %q is no size", argument, text)
			}
			shapes[name] = append(shapes[name], size)
		}
	}
	return shapes, nil
}

// randomInputs gives floats from 0 to 1, and integers of 0 or 1, which any table or mask takes.
func (m *modelRun) randomInputs(ctx context.Context, ports []onnx.Port) (map[string]tenon.Array, error) {
	shapes, err := m.statedShapes(ports)
	if err != nil {
		return nil, err
	}
	named, inputs := map[string]int{}, map[string]tenon.Array{}
	for _, p := range ports { // A size that is stated once holds wherever the model gives it the same name.
		for i, size := range shapes[p.Name][:min(len(shapes[p.Name]), len(p.Axes))] {
			named[p.Axes[i]] = size
		}
	}
	delete(named, "")
	return inputs, (&deviceFlags{name: "cpu"}).do(ctx, func(s *tenon.Scope) error {
		state := s.RandomState(1)
		for _, p := range ports {
			shape, stated := shapes[p.Name]
			if !stated && p.Shape == nil {
				return fmt.Errorf("the model does not give the shape of %s: use --shape or --input", p.Name)
			}
			for i := 0; !stated && i < len(p.Shape); i++ {
				if shape = append(shape, p.Shape[i]); p.Shape[i] < 0 {
					shape[i] = max(named[p.Axes[i]], 1)
				}
			}
			x := s.Uniform(state, shape...)
			if !p.Type.IsFloat() {
				x = s.Cast(s.Scale(x, 2), tenon.Uint8)
			}
			inputs[p.Name] = tenon.ToArray(s, s.Cast(x, p.Type))
		}
		return nil
	})
}
