// Package filekind names the files that people mistake for a model.
package filekind

import "bytes"

// HeadSize is how much of a file's start Impostor needs.
const HeadSize = 64

// Impostor says what a file that failed to parse really is, from its start. It
// is empty if the start tells nothing.
func Impostor(head []byte) string {
	text := bytes.ToLower(bytes.TrimLeft(head, "\ufeff \t\r\n"))
	switch {
	case len(head) == 0:
		return "an empty file"
	case bytes.HasPrefix(text, []byte("version https://git-lfs")):
		return "a Git LFS pointer; fetch the real file with git lfs pull"
	case bytes.HasPrefix(text, []byte("<!doctype html")), bytes.HasPrefix(text, []byte("<html")):
		return "an HTML page; download the raw file"
	case bytes.HasPrefix(head, []byte("PK\x03\x04")):
		return "a zip archive, such as a pickled PyTorch checkpoint; export it from PyTorch first"
	case len(head) > 2 && head[0] == 0x80 && head[1] >= 2 && head[1] <= 5 && head[2] != 0:
		return "a Python pickle; export it from Python first"
	case bytes.HasPrefix(head, []byte("\x1f\x8b\x08")):
		return "a gzip archive; unpack it first"
	case bytes.HasPrefix(head, []byte("GGUF")):
		return "a GGUF file"
	}
	return ""
}
