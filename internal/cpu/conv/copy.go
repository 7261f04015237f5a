package conv

import "unsafe"

// copy moves rows of one or more elements.
func (k *kernelSet) copy(c rowCopy) {
	switch {
	case c.rows > 1 && k.copyRows != nil && c.bytes >= k.vectorBytes:
		k.copyRows(c)
	case c.bytes > 64:
		for i := range c.rows {
			copy(bytesAt(c.dst, i*c.dstStep, c.bytes), bytesAt(c.src, i*c.srcStep, c.bytes))
		}
	case c.bytes > 32:
		copyEnds[[32]byte](c)
	case c.bytes > 16:
		copyEnds[[16]byte](c)
	case c.bytes > 8:
		copyEnds[[8]byte](c)
	default:
		copyEnds[[4]byte](c)
	}
}

// copyEnds moves rows of one to two words, as their first word and their last.
func copyEnds[Word any](c rowCopy) {
	var word Word
	last := c.bytes - int(unsafe.Sizeof(word))
	for i := range c.rows {
		dst, src := unsafe.Add(c.dst, i*c.dstStep), unsafe.Add(c.src, i*c.srcStep)
		*(*Word)(dst) = *(*Word)(src)
		*(*Word)(unsafe.Add(dst, last)) = *(*Word)(unsafe.Add(src, last))
	}
}
