package gpu

import (
	"runtime"
	"sync"

	"github.com/tenon/tenon/internal/gpu/driver"
)

// stagingBytes is the size of each half, which is enough to hide the cost of a call.
const stagingBytes = 4 << 20

// staging carries one stream's copies through pinned memory. The host works on
// one half while the bus works on the other. It allocates on first use.
type staging struct {
	memory driver.Pinned
	// done marks the last copy of each half that is not the current one.
	done [2]driver.Event
	// Small uploads follow each other in the current half, so that they do not wait for the GPU.
	current, used int
}

func (st *staging) half(i int) driver.Pinned { return st.memory[i*stagingBytes:][:stagingBytes] }

func (st *staging) open() (err error) {
	for i := range st.done {
		if err == nil && st.done[i] == 0 {
			st.done[i], err = driver.NewEvent(false)
		}
	}
	if err == nil && st.memory == nil {
		st.memory, err = driver.AllocPinned(2 * stagingBytes)
	}
	return err
}

func (st *staging) close() {
	destroyEvents(st.done[:]...)
	if st.memory != nil {
		_ = st.memory.Free()
	}
}

// copyOnCores shares a large copy between a few cores, because one alone is far slower than the bus.
func copyOnCores(dst, src []byte) {
	const piece = 1 << 20
	if len(src) < 2*piece || runtime.GOMAXPROCS(0) == 1 {
		copy(dst, src)
		return
	}
	var group sync.WaitGroup
	for at := piece; at < len(src); at += piece {
		group.Go(func() { copy(dst[at:], src[at:min(at+piece, len(src))]) })
	}
	copy(dst, src[:piece])
	group.Wait()
}

// swap leaves the current half to the bus, and waits until the other is free.
func (st *staging) swap(s driver.Stream) error {
	if err := st.done[st.current].Record(s); err != nil {
		return err
	}
	st.current, st.used = 1-st.current, 0
	return st.done[st.current].Wait()
}

func (st *staging) upload(s driver.Stream, dst driver.Ptr, src []byte) error {
	if err := st.open(); err != nil {
		return err
	}
	for len(src) > 0 {
		n := min(len(src), stagingBytes)
		if st.used+n > stagingBytes {
			if err := st.swap(s); err != nil {
				return err
			}
		}
		chunk := st.half(st.current)[st.used:][:n]
		copyOnCores(chunk, src[:n])
		if err := s.Upload(dst, chunk); err != nil {
			return err
		}
		const cacheLine = 64
		st.used += (n + cacheLine - 1) &^ (cacheLine - 1)
		dst, src = dst+driver.Ptr(n), src[n:]
	}
	return nil
}

// download may reuse either half at once, because the stream finishes earlier uploads first.
func (st *staging) download(s driver.Stream, dst []byte, src driver.Ptr) error {
	if err := st.open(); err != nil {
		return err
	}
	var pending driver.Pinned
	for queued := 0; queued < len(dst); queued += len(pending) {
		chunk := st.half(st.current)[:min(len(dst)-queued, stagingBytes)]
		if err := s.Download(chunk, src+driver.Ptr(queued)); err != nil {
			return err
		}
		if queued > 0 {
			if err := st.done[1-st.current].Wait(); err != nil {
				return err
			}
			copyOnCores(dst[queued-len(pending):], pending)
		}
		if queued+len(chunk) < len(dst) {
			if err := st.done[st.current].Record(s); err != nil {
				return err
			}
			st.current = 1 - st.current
		}
		pending = chunk
	}
	if err := s.Wait(); err != nil {
		return err
	}
	copyOnCores(dst[len(dst)-len(pending):], pending)
	st.used = 0
	return nil
}
