package host

import (
	"time"

	"github.com/tenon/tenon/internal/backend"
)

// A stream does its work as it is given, so there is only foreign work to wait for.
type stream struct {
	workers *workers
	team    *team // made at the first loop that is shared

	foreignQueue

	entries          int // the calls of Enter that have had no Leave yet
	nonFiniteEntered bool
}

// NonFiniteEntered points to the stream's note that an infinity or a NaN was converted to float16. The outermost Leave clears it.
func NonFiniteEntered(s backend.Stream) *bool { return &s.(*stream).nonFiniteEntered }

func (s *stream) Enter() error {
	s.entries++
	return nil
}

func (s *stream) Leave() {
	if s.entries--; s.entries > 0 {
		return
	}
	s.nonFiniteEntered = false
	if s.team != nil {
		s.team.forget()
	}
}

func (s *stream) Sync() error { return s.Join() }
func (*stream) Close()        {}

func (*stream) Upload(dst backend.Ptr, src []byte) error {
	copy(backend.Slice[byte](dst, len(src)), src)
	return nil
}

func (s *stream) Download(dst []byte, src backend.Ptr) error {
	s.wait()
	copy(dst, backend.Slice[byte](src, len(dst)))
	return nil
}

func (*stream) Time(queue func() error) (time.Duration, error) {
	start := time.Now()
	err := queue()
	return time.Since(start), err
}

func (s *stream) Record(steps []backend.Step) (backend.Recording, error) {
	return backend.Stepwise(s, steps), nil
}
