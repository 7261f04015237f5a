package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"os"

	"github.com/tenon/tenon/internal/atomicfile"
	"github.com/tenon/tenon/lm"
)

// checkLogitsPath refuses a path where the logits would replace an input, or any file but an earlier array.
func checkLogitsPath(path string, inputs ...string) error {
	if old, err := os.Stat(path); err == nil && old.Size() > 0 {
		for _, input := range inputs {
			if info, err := os.Stat(input); err == nil && os.SameFile(old, info) {
				return usagef("--logits would replace the input %s", input)
			}
		}
		if !isSingleArray(path) {
			return usagef("--logits would replace %s, which is not a .npy file", path)
		}
	}
	return nil
}

// saveLogits writes a row at a time, as the logits of a long prompt can be larger than the model.
func saveLogits(ctx context.Context, path string, model *lm.Model, prompt []int) error {
	return atomicfile.Write(path, func(w io.Writer) error {
		// The header of a .npy file is a magic string, a version, a length and a dictionary, 128 bytes in all.
		dictionary := fmt.Sprintf("{'descr': '<f4', 'fortran_order': False, 'shape': (%d, %d), }", len(prompt), model.Info().Vocabulary)
		if _, err := fmt.Fprintf(w, "\x93NUMPY\x01\x00\x76\x00%-117s\n", dictionary); err != nil {
			return err
		}
		for row, err := range model.Logits(ctx, prompt) {
			if err != nil {
				return err
			} else if err := binary.Write(w, binary.LittleEndian, row); err != nil {
				return err
			}
		}
		return nil
	})
}
