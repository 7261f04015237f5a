package optest

import (
	"bytes"
	"fmt"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

// poison fills all that a call must not read. It is a NaN in every float type.
const poison = 0xff

// band is the poisoned memory on each side of an operand where there are no guard pages.
const band = 1024

// memory places buffers so that a stray access shows.
type memory struct {
	backend backend.Backend
	stream  backend.Stream
	// atStart puts host buffers right after a guard page, and not right before one.
	atStart bool
	regions []region
}

type region struct {
	name              string
	base              backend.Ptr
	size, start, used int
	free              func()
}

// place copies an image to the device, shift bytes past an aligned address.
func (m *memory) place(name string, image []byte, shift int) (backend.Ptr, error) {
	r := region{name: name, used: len(image), start: band + shift, size: len(image) + 2*band + shift, free: func() {}}
	if r.used == 0 {
		m.regions = append(m.regions, region{free: r.free})
		return backend.Ptr{}, nil
	}
	var err error
	if m.backend.Info().Host && hasGuardPages {
		var pages []byte
		pages, r.free, err = guardedPages(r.used)
		r.base, r.size, r.start = backend.HostPtr(pages), len(pages), len(pages)-r.used
		if m.atStart {
			r.start = 0
		}
	} else {
		r.base, err = m.backend.Alloc(r.size)
		r.free = func() { m.backend.Free(r.base, r.size) }
	}
	if err != nil {
		return backend.Ptr{}, err
	}
	m.regions = append(m.regions, r)
	content := bytes.Repeat([]byte{poison}, r.size)
	copy(content[r.start:], image)
	return r.base.Add(r.start), m.stream.Upload(r.base, content)
}

func (m *memory) scratch(name string, size int) (backend.Ptr, error) {
	return m.place(name, bytes.Repeat([]byte{poison}, op.RoundUp(size, 64)), 0)
}

// download returns what each buffer holds, and checks the poison around it.
func (m *memory) download() (images [][]byte, err error) {
	for _, r := range m.regions {
		content := make([]byte, r.size)
		if r.size > 0 {
			if err := m.stream.Download(content, r.base); err != nil {
				return nil, err
			}
		}
		before, after := content[:r.start], content[r.start+r.used:]
		if bytes.Count(before, []byte{poison})+bytes.Count(after, []byte{poison}) != r.size-r.used {
			return nil, fmt.Errorf("the call wrote outside %s", r.name)
		}
		images = append(images, content[r.start:][:r.used])
	}
	return images, nil
}

func (m *memory) free() {
	_ = m.stream.Sync() // Any error has been reported; the memory must be idle.
	for _, r := range m.regions {
		r.free()
	}
}
