package lm

import (
	"context"
	"slices"

	"github.com/tenon/tenon"
)

// pageLength is the number of tokens in a page of the cache.
const pageLength = 64

// A history is the state of one sequence: its tokens that are in the cache, and their pages.
type history struct {
	tokens []int
	pages  []int32
	user   *request // the request that may add to it, if any
	// temporary says that the history is dropped when its request ends.
	temporary, closed bool
}

// A pagePool holds the keys and values of all sequences. A page has the same number in every layer. Pages are not
// cleared for their next owner, as attention reads only the rows that a sequence has written.
type pagePool struct {
	device  *tenon.Device
	decoder *decoder
	layers  []*tenon.Tensor // each is [2, Pages, KeyHeads, pageLength, Width], or nil
	owners  []*history      // for each page that all layers have; nil if it is free
	free    []int32
	// pageBytes is the size of a page in all layers, and limit is the most pages.
	pageBytes, limit int
}

func (p *pagePool) used() int { return len(p.owners) - len(p.free) }

func (p *pagePool) bytes() (total int) {
	for _, layer := range p.layers {
		if layer != nil {
			total += layer.Len() * layer.Type().Size()
		}
	}
	return total
}

// spare returns how many pages to add beyond those that are needed, so that the pool seldom has to grow.
func (p *pagePool) spare(needed int) int {
	return min(max(needed, 16), (24<<20+p.decoder.bytes/32)/p.pageBytes)
}

// isOversized reports whether the pool should shrink, if no more than so many pages are needed.
func (p *pagePool) isOversized(needed int) bool {
	return p.bytes() > (needed+2*p.spare(needed))*p.pageBytes
}

// give adds free pages to a history.
func (p *pagePool) give(h *history, count int) {
	for range count {
		page := p.free[len(p.free)-1]
		p.free, p.owners[page], h.pages = p.free[:len(p.free)-1], h, append(h.pages, page)
	}
}

// truncate keeps at most the first length tokens of a history, and takes back the pages that those do not need.
func (p *pagePool) truncate(h *history, length int) {
	h.tokens = h.tokens[:min(length, len(h.tokens))]
	kept := ceilDiv(len(h.tokens), pageLength)
	for _, page := range slices.Backward(h.pages[kept:]) {
		p.free, p.owners[page] = append(p.free, page), nil
	}
	h.pages = h.pages[:kept]
}

// resize gives the pool so many pages, which must be enough for those in use. It replaces one layer at a time, so it needs
// little more memory than the larger size. After an error every sequence is whole, and the pool has the smaller size.
func (p *pagePool) resize(pages int) error {
	defer p.listFreePages()
	if pages < len(p.owners) {
		if err := p.moveBelow(pages); err != nil {
			return err
		}
		p.owners = p.owners[:pages]
	}
	inUse := len(p.owners)
	for inUse > 0 && p.owners[inUse-1] == nil {
		inUse--
	}
	if inUse == 0 {
		p.freeLayers()
	}
	for i := 0; i < len(p.layers) && pages > 0; i++ {
		if err := p.resizeLayer(i, pages, inUse); err != nil {
			return err
		}
	}
	p.owners = append(p.owners, make([]*history, pages-len(p.owners))...)
	return nil
}

// resizeLayer replaces a layer's tensor, and copies its first pages.
func (p *pagePool) resizeLayer(i, pages, copied int) error {
	d, old := p.decoder, p.layers[i]
	if old != nil && old.Dim(1) == pages {
		return nil
	}
	var made *tenon.Tensor
	err := p.device.Infer(context.Background(), func(s *tenon.Scope) error {
		made = s.Keep(s.Empty(d.cacheType, 2, pages, d.keyHeads, pageLength, d.headWidth))
		if copied > 0 {
			s.Copy(s.Slice(made, 1, 0, copied), s.Slice(old, 1, 0, copied))
		}
		return nil
	})
	if err != nil {
		made.Free()
		return err
	}
	if p.layers[i] = made; old != nil {
		old.Free()
		p.device.Trim() // Nothing else would use memory of that size.
	}
	return nil
}

// moveBelow moves the pages in use from the end of the pool to free ones before it.
func (p *pagePool) moveBelow(end int) error {
	var moves [][2]int
	for from, to := end, 0; from < len(p.owners); from++ {
		if p.owners[from] != nil {
			to += slices.Index(p.owners[to:], nil)
			moves, to = append(moves, [2]int{from, to}), to+1
		}
	}
	err := p.device.Infer(context.Background(), func(s *tenon.Scope) error {
		for _, move := range moves {
			s.Nested(func(s *tenon.Scope) {
				for _, layer := range p.layers {
					s.Copy(s.Slice(layer, 1, move[1], move[1]+1), s.Slice(layer, 1, move[0], move[0]+1))
				}
			})
		}
		return nil
	})
	if err != nil {
		return err
	}
	for _, move := range moves {
		from, to := move[0], move[1]
		h := p.owners[from]
		h.pages[slices.Index(h.pages, int32(from))] = int32(to)
		p.owners[from], p.owners[to] = nil, h
	}
	return nil
}

// listFreePages puts the lowest page last, so that it is given out first.
func (p *pagePool) listFreePages() {
	p.free = p.free[:0]
	for page, owner := range slices.Backward(p.owners) {
		if owner == nil {
			p.free = append(p.free, int32(page))
		}
	}
}

// freeLayers empties the pool.
func (p *pagePool) freeLayers() {
	for _, h := range p.owners {
		if h != nil {
			h.tokens, h.pages = nil, nil
		}
	}
	for _, layer := range p.layers {
		layer.Free()
	}
	clear(p.layers)
	p.owners, p.free = nil, nil
	p.device.Trim()
}
