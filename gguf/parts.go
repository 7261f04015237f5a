package gguf

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"

	"github.com/tenon/tenon/internal/stablefile"
)

// A part is one file of a model. A model that is not split has one.
type part struct {
	file *stablefile.File
	*header
}

var partName = regexp.MustCompile(`^(.*)-\d{5}-of-\d{5}(\.(?i:gguf))$`)

func openPart(path string) (*part, error) {
	if info, err := os.Stat(path); err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() {
		return nil, errors.New("not a regular file")
	}
	file, err := stablefile.OpenIf(path, func(file *stablefile.File) error {
		_, err := readHeader(file, file.Size())
		return cmp.Or(file.Check(), err)
	})
	if err != nil {
		return nil, err
	}
	h, err := readHeader(file, file.Size())
	if err = cmp.Or(file.Check(), err); err != nil {
		_ = file.Close()
		return nil, err
	}
	return &part{file, h}, nil
}

func (f *File) openParts() error {
	named, err := openPart(f.path)
	if err != nil {
		return err
	}
	count, _ := named.metadata.Int("split.count")
	if count <= 1 {
		return f.add(named)
	}
	_ = named.file.Close()
	name := partName.FindStringSubmatch(filepath.Base(f.path))
	if count > maxParts {
		return fmt.Errorf("the model has %d parts, and the limit is %d", count, maxParts)
	} else if name == nil {
		return fmt.Errorf("this is one of %d parts, which must have names such as model-00001-of-%05d.gguf", count, count)
	}
	folder, _ := filepath.Split(f.path)
	for i := range count {
		base := fmt.Sprintf("%s-%05d-of-%05d%s", name[1], i+1, count, name[2])
		if err := f.addNumbered(folder+base, i, count); err != nil {
			return fmt.Errorf("the part %s: %w", base, err)
		}
	}
	if want, given := f.Metadata().Int("split.tensors.count"); given && want != len(f.places) {
		return fmt.Errorf("the parts hold %d tensors, but split.tensors.count is %d", len(f.places), want)
	}
	for _, p := range f.parts {
		if err := p.file.CheckPath(); err != nil {
			return err
		}
	}
	return nil
}

func (f *File) addNumbered(path string, index, count int) error {
	p, err := openPart(path)
	if err != nil {
		return err
	} else if err := f.add(p); err != nil {
		return err
	}
	storedIndex, _ := p.metadata.Int("split.no")
	storedCount, _ := p.metadata.Int("split.count")
	if storedIndex != index || storedCount != count {
		return fmt.Errorf("its metadata says that it is part %d of %d", storedIndex+1, storedCount)
	}
	// Some writers pad every part to the first one's alignment without saying so, which leaves the data's start in doubt.
	if first := f.parts[0]; p.alignment != first.alignment {
		return fmt.Errorf("its alignment is %d, and the first part's is %d", p.alignment, first.alignment)
	}
	if index > 0 {
		p.metadata = nil
	}
	return nil
}

// add makes f the owner of a part, even if it fails.
func (f *File) add(p *part) error {
	f.parts = append(f.parts, p)
	if len(f.places)+len(p.tensors) > maxTensors {
		return fmt.Errorf("the parts hold more tensors than the limit of %d", maxTensors)
	}
	for _, e := range p.tensors {
		if _, taken := f.places[e.Name]; taken {
			return fmt.Errorf("two tensors are called %.100q", e.Name)
		}
		f.places[e.Name] = place{p.file, e}
	}
	return nil
}
