package backend

import "errors"

// A StreamPool stands between one stream and a Pool. A block that is put here
// may still have work pending on that stream, so only that stream reuses it
// until the work is known to be done.
type StreamPool struct {
	pool *Pool
	// wait returns once the stream has no work pending.
	wait func()
	held shelves
	// When shapes keep changing, held fills with blocks that fit nothing. It is emptied once heldBytes is well above peak.
	heldBytes, liveBytes, peak int
}

// NewStreamPool returns a pool for the stream that wait waits for.
func NewStreamPool(p *Pool, wait func()) *StreamPool {
	return &StreamPool{pool: p, wait: wait, held: shelves{}}
}

// Get returns a block of at least the given size, for work on the stream.
func (s *StreamPool) Get(bytes int) (Block, error) {
	if bytes == 0 || bytes > s.pool.limit {
		return s.pool.Get(bytes)
	}
	b, ok := s.held.take(bytes)
	if s.heldBytes -= b.Size; !ok {
		var err error
		if b, err = s.getShared(bytes, s.pool.Get); err != nil {
			return b, err
		}
	}
	s.liveBytes += b.Size
	s.peak = max(s.peak, s.liveBytes)
	return b, nil
}

// GetExact is Get for Pool.GetExact.
func (s *StreamPool) GetExact(bytes int) (Block, error) {
	b, err := s.getShared(bytes, s.pool.GetExact)
	s.liveBytes += b.Size
	return b, err
}

func (s *StreamPool) getShared(bytes int, get func(bytes int) (Block, error)) (Block, error) {
	if s.heldBytes > s.peak+idleSlack {
		s.wait()
		s.release()
	}
	b, err := get(bytes)
	if errors.Is(err, ErrOutOfMemory) && s.heldBytes > 0 {
		s.wait()
		s.release()
		return get(bytes)
	}
	return b, err
}

// Put takes back a block that has no work pending on any other stream.
func (s *StreamPool) Put(b Block) {
	if b.Size > 0 {
		s.held.add(b)
		s.heldBytes += b.Size
		s.liveBytes -= b.Size
	}
}

// Reset hands every block to the shared pool. The stream must be idle.
func (s *StreamPool) Reset() {
	s.release()
	s.liveBytes, s.peak = 0, 0
}

func (s *StreamPool) release() {
	if s.heldBytes == 0 {
		return
	}
	s.pool.mu.Lock()
	defer s.pool.mu.Unlock()
	for class, blocks := range s.held {
		for _, b := range blocks {
			s.pool.put(b)
		}
		clear(blocks)
		s.held[class] = blocks[:0]
	}
	s.heldBytes = 0
}
