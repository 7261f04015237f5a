// Package blocks has the CPU's products and gathers of block-quantised weights.
//
// A product first prepares A: it applies the norm, and rounds the rows to integers where that is allowed. Workers then take
// tiles of C. A few rows are multiplied by the weights as they stream from memory. For more rows, a piece of
// a panel is widened in the cache, and then serves all the tile's rows. Float weights need no widening.
package blocks

import (
	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/blocks/panel"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

// Register adds the package's algorithms and its layout to a machine.
func Register(m *host.Machine) {
	kernels := kernelsFor(m.ISA)
	m.Blocks = panels{kernels.width}
	if m.Tiles {
		m.Register(op.FamilyBlockProduct, backend.For("amx", func(d op.BlockProduct) (*backend.Plan, error) { return planAMX(m, kernels, d) }))
	}
	m.Register(op.FamilyBlockProduct, backend.For("panels", func(d op.BlockProduct) (*backend.Plan, error) {
		return newProduct(m, kernels, d).plan(), nil
	}))
	m.Register(op.FamilyBlockGather, backend.For("panels", func(d op.BlockGather) (*backend.Plan, error) {
		return newGather(m, kernels.width, d).plan(), nil
	}))
}

// panels is the backend.BlockLayout whose parts are panels of so many rows.
type panels struct{ width int }

func (p panels) Bytes(part op.BlockPart, columns int) int {
	layout := panel.Of(part.Format, p.width)
	return op.CeilDiv(part.Rows, p.width) * layout.Bytes(columns)
}

func (p panels) Pack(packed, rows []byte, part op.BlockPart, columns int) {
	panel.Pack(packed, rows, part.Format, p.width, part.Rows, columns)
}

// A storedPart says where a part of a matrix lies in its packed form.
type storedPart struct {
	op.BlockPart
	layout             panel.Layout
	offset, panelBytes int
	firstRow           int // in the whole matrix
}

func (p panels) parts(w op.BlockMatrix) (parts []storedPart) {
	offsets, _ := backend.BlockOffsets(p, w)
	firstRow := 0
	for i, part := range w.Used() {
		layout := panel.Of(part.Format, p.width)
		parts = append(parts, storedPart{part, layout, offsets[i], layout.Bytes(w.Columns), firstRow})
		firstRow += part.Rows
	}
	return parts
}

// A space shares out a plan's workspace. Its value is the bytes taken so far.
type space int

// take returns the offset of a new area. Areas are aligned to pairs of cache lines, which processors fetch together.
func (s *space) take(bytes int) int {
	offset := int(*s)
	*s += space(op.RoundUp(bytes, 128))
	return offset
}
