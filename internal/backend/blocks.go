package backend

import "github.com/tenon/tenon/internal/op"

// A BlockLayout is the one form in which a back end holds an op.BlockMatrix. All its algorithms read
// that form, so a matrix is packed as it loads, and its original is never on the device.
//
// Each part starts at a multiple of 256 bytes. A part that is cut into pieces of BlockPanelRows rows, and a
// shorter last one, gives the same bytes, piece after piece, as when it is packed whole.
type BlockLayout interface {
	// Bytes returns the size of a packed part, with any padding.
	Bytes(part op.BlockPart, columns int) int
	// Pack writes all of packed, on the host, from the part's rows. Many goroutines may call it at once.
	Pack(packed, rows []byte, part op.BlockPart, columns int)
}

// BlockPanelRows is a multiple of the number of rows that any layout interleaves.
const BlockPanelRows = 128

// BlockOffsets returns where each part of w starts in its packed form, and that form's size.
func BlockOffsets(l BlockLayout, w op.BlockMatrix) (offsets [op.MaxBlockParts]int, bytes int) {
	for i, part := range w.Used() {
		offsets[i] = op.RoundUp(bytes, 256)
		bytes = offsets[i] + l.Bytes(part, w.Columns)
	}
	return offsets, bytes
}

// BlockPacking returns the packing of every plan that has w as an operand. Only tests and the tuner run it.
func BlockPacking(l BlockLayout, w op.BlockMatrix, operand int) *Packing {
	offsets, bytes := BlockOffsets(l, w)
	return &Packing{Operand: operand, Format: "blocks", Bytes: bytes, AtLoad: true, Run: func(s Stream, to, from Ptr) error {
		rows, packed := make([]byte, w.Bytes()), make([]byte, bytes)
		if err := s.Download(rows, from); err != nil {
			return err
		}
		for i, part := range w.Used() {
			size := part.Rows * part.Format.RowBytes(w.Columns)
			l.Pack(packed[offsets[i]:][:l.Bytes(part, w.Columns)], rows[:size], part, w.Columns)
			rows = rows[size:]
		}
		return s.Upload(to, packed)
	}}
}
