package file

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/tenon/tenon/internal/atomicfile"
)

// MaxFileBytes bounds a model's own file. A protobuf must be under 2 GiB, and some versions of ONNX's checker stop here.
const MaxFileBytes = 2_000_000_000

// A tensor below leastExternalBytes stays in the model's file, as runtimes look for shapes only there.
const leastExternalBytes = 1 << 10

// dataFileName matches the names that Save gives to files of external data.
var dataFileName = regexp.MustCompile(`^[^/\\]+\.tenon-[A-Z2-7]{8}\.data$`)

// Save writes the model to path, atomically. It calls fill to write the elements of each
// tensor that was left out, with that tensor's position in the list that NewTemplate had.
//
// A model of up to limit bytes becomes one file. A larger one also gets a data file. That has a new name each time and
// is written first, so the old model stays whole until path is replaced. Save removes a data file that an earlier
// Save made for the model that it replaces, unless another model in the folder uses it.
func (t *Template) Save(path string, limit int, fill func(hole int, w io.Writer) error) error {
	folder, name := filepath.Split(path)
	e := &encoder{fill: fill}
	if e.size(t.parts) > limit {
		e.dataFile, e.offsets = name+".tenon-"+rand.Text()[:8]+".data", map[*looseTensor]int{}
		if e.place(t.parts); e.size(t.parts) > limit {
			return fmt.Errorf("even with its weights in another file, the model has more than %d bytes", limit)
		}
	}
	var candidates []string // The old model's data files and the new one's. Only one of the two models will remain.
	defer func() { removeUnused(folder, candidates) }()
	return atomicfile.Write(path, func(w io.Writer) error {
		candidates, _ = dataFilesOf(path) // There may be no model there.
		if candidates = append(candidates, e.dataFile); e.dataFile != "" {
			if err := e.writeDataFile(folder+e.dataFile, path); err != nil {
				return err
			}
		}
		return e.write(w, t.parts)
	})
}

// removeUnused removes those of the files that Save made, and that no model in the folder refers to. If it cannot tell, they stay.
func removeUnused(folder string, names []string) {
	if names = slices.DeleteFunc(names, func(name string) bool { return !dataFileName.MatchString(name) }); len(names) == 0 {
		return
	}
	entries, err := os.ReadDir(folder + ".")
	if err != nil {
		return
	}
	for _, entry := range entries {
		if info, err := os.Stat(folder + entry.Name()); err != nil || !info.Mode().IsRegular() || dataFileName.MatchString(entry.Name()) {
			continue
		}
		used, err := dataFilesOf(folder + entry.Name())
		if _, unreadable := errors.AsType[*fs.PathError](err); unreadable {
			return
		}
		names = slices.DeleteFunc(names, func(name string) bool { return slices.Contains(used, name) })
	}
	for _, name := range names {
		_ = os.Remove(folder + name) // The model has been saved all the same.
	}
}

// An encoder writes the parts of a template.
type encoder struct {
	fill func(hole int, w io.Writer) error

	// These are set if there is a data file.
	dataFile string
	outside  []*looseTensor // in their order there
	offsets  map[*looseTensor]int
	dataSize int
}

// place gives each large tensor its offset in the data file.
func (e *encoder) place(parts []part) {
	const pageBytes, leastMapped = 1 << 16, 1 << 20 // A runtime can map a tensor that starts on a page.
	for _, p := range parts {
		if e.place(p.parts); p.tensor == nil || p.tensor.size < leastExternalBytes {
			continue
		}
		alignment := 64
		if p.tensor.size >= leastMapped {
			alignment = pageBytes
		}
		offset := (e.dataSize + alignment - 1) / alignment * alignment
		e.outside, e.offsets[p.tensor], e.dataSize = append(e.outside, p.tensor), offset, offset+p.tensor.size
	}
}

// writeDataFile gives the file the permissions of the model that is being replaced, if there is one.
func (e *encoder) writeDataFile(path, model string) error {
	if old, err := os.Stat(model); err == nil {
		if err := os.WriteFile(path, nil, old.Mode().Perm()|0o200); err != nil {
			return err
		}
	}
	return atomicfile.Write(path, func(w io.Writer) error {
		end := 0
		for _, t := range e.outside {
			if err := errors.Join(writeAll(w, make([]byte, e.offsets[t]-end)), e.writeElements(w, t)); err != nil {
				return err
			}
			end = e.offsets[t] + t.size
		}
		return nil
	})
}

func (e *encoder) writeElements(w io.Writer, t *looseTensor) error {
	if t.hole < 0 {
		return writeAll(w, t.elements)
	}
	return e.fill(t.hole, w)
}

// storage returns the fields that say where a tensor's elements are. If inline is set, the elements must follow them.
func (e *encoder) storage(t *looseTensor) (fields []byte, inline bool) {
	offset, outside := e.offsets[t]
	if !outside {
		return fieldHead(rawDataField, t.size), true
	}
	for _, pair := range [][2]string{{"location", e.dataFile}, {"offset", strconv.Itoa(offset)}, {"length", strconv.Itoa(t.size)}} {
		fields = appendText(fields, externalDataField, string(appendText(appendText(nil, 1, pair[0]), 2, pair[1])))
	}
	return appendNumber(fields, dataLocationField, 1), false
}

// messageSize returns the size of the message in a part that is written anew.
func (e *encoder) messageSize(p part) int {
	if p.tensor == nil {
		return e.size(p.parts)
	}
	fields, inline := e.storage(p.tensor)
	size := len(p.tensor.before) + len(fields) + len(p.tensor.after)
	if inline {
		size += p.tensor.size
	}
	return size
}

func (e *encoder) size(parts []part) (size int) {
	for _, p := range parts {
		if size += len(p.verbatim); p.id != 0 {
			size += protowire.SizeTag(p.id) + protowire.SizeBytes(e.messageSize(p))
		}
	}
	return size
}

func (e *encoder) write(w io.Writer, parts []part) (err error) {
	for _, p := range parts {
		if p.id == 0 {
			err = writeAll(w, p.verbatim)
		} else if err = writeAll(w, fieldHead(p.id, e.messageSize(p))); err == nil && p.tensor != nil {
			err = e.writeTensor(w, p.tensor)
		} else if err == nil {
			err = e.write(w, p.parts)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (e *encoder) writeTensor(w io.Writer, t *looseTensor) error {
	fields, inline := e.storage(t)
	err := writeAll(w, slices.Concat(t.before, fields))
	if err == nil && inline {
		err = e.writeElements(w, t)
	}
	if err != nil {
		return err
	}
	return writeAll(w, t.after)
}

func writeAll(w io.Writer, data []byte) error {
	_, err := w.Write(data)
	return err
}
