package main

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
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

// readInput reads the arrays of one --input. ports are the inputs that an unnamed array may be for.
func readInput(argument string, ports []onnx.Port) (map[string]tenon.Array, error) {
	if _, err := os.Stat(argument); err != nil && strings.Contains(argument, "=") {
		name, path, _ := strings.Cut(argument, "=")
		a, err := loadOnlyArray(path)
		return map[string]tenon.Array{name: a}, err
	}
	const unnamed = "arr_0" // what np.savez calls its first argument
	arrays, err := loadArrays(argument, unnamed)
	if err != nil {
		return nil, err
	}
	switch {
	case !hasKey(arrays, unnamed), !isSingleArray(argument) && slices.ContainsFunc(ports, func(p onnx.Port) bool { return p.Name == unnamed }):
		return arrays, nil
	case len(ports) == 1 && !hasKey(arrays, "arr_1") && (len(arrays) == 1 || !hasKey(arrays, ports[0].Name)):
		a := arrays[unnamed]
		delete(arrays, unnamed)
		arrays[ports[0].Name] = a
		return arrays, nil
	case len(arrays) == 1:
		return nil, usagef("the model takes %v: say which one it is, as in --input NAME=%s", ports, argument)
	}
	return nil, usagef("%s has arrays without names, and the model takes %v: name them, as in np.savez(file, NAME=array)", argument, ports)
}

func hasKey(arrays map[string]tenon.Array, name string) bool {
	_, found := arrays[name]
	return found
}

// loadOnlyArray reads a .npy file, or an archive of one array.
func loadOnlyArray(path string) (tenon.Array, error) {
	if !strings.EqualFold(filepath.Ext(path), ".npz") {
		return npy.Load(path)
	}
	arrays, err := npy.LoadArchive(path)
	if err != nil {
		return tenon.Array{}, err
	} else if len(arrays) != 1 {
		return tenon.Array{}, usagef("%s has %d arrays, so it cannot be one input; give it without NAME=", path, len(arrays))
	}
	return slices.Collect(maps.Values(arrays))[0], nil
}

func (m *modelRun) gatherInputs(ctx context.Context, info onnx.Info) (map[string]tenon.Array, error) {
	ports := info.Inputs
	if len(m.inputs) == 0 {
		return m.randomInputs(ctx, ports)
	} else if len(ports) == 0 {
		ports = info.Defaults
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
