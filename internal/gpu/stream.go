package gpu

import (
	"cmp"
	"errors"
	"time"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/gpu/driver"
	"github.com/tenon/tenon/internal/op"
)

// A stream is a CUDA stream, with all that belongs to one call at a time.
type stream struct {
	*device
	handle  driver.Stream
	staging staging

	// fault is the prelude's Fault, on the GPU, and report is its FaultReport, on the host.
	fault  driver.Ptr
	report driver.Pinned

	started, ended driver.Event
	second         secondStream

	// These only shape graphs, and are 0 until one has branches.
	branches       [branchCount]driver.Stream
	forked, joined driver.Event

	// A launch keeps its per-call arguments in words, and points params at them.
	params        driver.Params
	launchOptions driver.LaunchOptions
	words         [driver.MaxParams]uint64
	tensorMaps    [maxTensorMaps]driver.TensorMap
	product       driver.ProductCall

	cudnn driver.CuDNN // or 0, until it is needed

	entries     int  // the calls of Enter that have had no Leave yet
	overlapping bool // a graph is being recorded, whose kernels may start early
}

// faultReport mirrors the prelude's FaultReport.
type faultReport struct {
	kind             int64
	index, length    int64
	nonFiniteEntered int64
}

// The report's memory ends with a copy of the Fault's flag, which foreign work raises without a report.
const reportBytes = int(unsafe.Sizeof(faultReport{}))

func (s *stream) faultReport() *faultReport { return (*faultReport)(unsafe.Pointer(&s.report[0])) }

// faultOverflows gives the errors for the prelude's HALF_OVERFLOW and SUM_OVERFLOW.
var faultOverflows = map[int64]error{3: op.ErrOverflow, 8: op.ErrSumOverflow}

// faultFamilies gives the family for each of the prelude's FaultKinds that is a bad index.
var faultFamilies = [...]op.Family{1: op.FamilyGather, 2: op.FamilyCrossEntropy, 7: op.FamilyMultinomial}

// The prelude's Fault is a flag and then the address of the report.
const faultFlagBytes, faultBytes = 8, 16

func (d *device) NewStream() (backend.Stream, error) {
	select {
	case s := <-d.spareStreams:
		return s, nil
	default:
	}
	s := &stream{device: d}
	if err := d.context.Do(s.init); err != nil {
		s.destroy()
		return nil, noteOutOfMemory(err)
	}
	return s, nil
}

func (s *stream) init() (err error) {
	if s.handle, err = driver.NewStream(); err != nil {
		return err
	}
	for _, e := range []*driver.Event{&s.started, &s.ended} {
		if *e, err = driver.NewEvent(true); err != nil {
			return err
		}
	}
	if s.fault, err = driver.Alloc(faultBytes); err != nil {
		return err
	}
	if s.report, err = driver.AllocPinned(reportBytes + faultFlagBytes); err != nil {
		return err
	}
	// The report's memory first carries the Fault's initial value across.
	copy(s.report, backend.Bytes([]uint64{0, uint64(s.report.Addr())}))
	err = errors.Join(s.handle.Upload(s.fault, s.report[:faultBytes]), s.handle.Wait())
	clear(s.report)
	return err
}

func (s *stream) Enter() error {
	err := s.context.Enter()
	if err == nil {
		s.entries++
	}
	return err
}

func (s *stream) Leave() {
	if s.entries--; s.entries == 0 {
		s.faultReport().nonFiniteEntered = 0
	}
	s.context.Leave()
}

func (s *stream) Upload(dst backend.Ptr, src []byte) error {
	return s.staging.upload(s.handle, address(dst), src)
}

func (s *stream) Download(dst []byte, src backend.Ptr) error {
	if err := s.Join(); err != nil {
		return err
	}
	return s.staging.download(s.handle, dst, address(src))
}

func (s *stream) Sync() error {
	err, flag := s.Join(), s.report[reportBytes:]
	if s.second.watched != nil {
		err = errors.Join(err, s.handle.Download(flag, s.fault))
	}
	if err := errors.Join(err, s.handle.Wait()); err != nil {
		return err
	}
	s.staging.used = 0
	var bad error
	if flag[0] != 0 {
		flag[0], bad = 0, s.second.explainFault()
	}
	if report := s.faultReport(); report.kind != 0 {
		bad, report.kind = report.error(), 0
	}
	if bad == nil {
		return nil
	}
	if err := s.handle.Fill(s.fault, 0, faultFlagBytes); err != nil {
		return err
	}
	return bad
}

func (report *faultReport) error() error {
	bad := faultOverflows[report.kind]
	if operand, ok := cacheFaults[report.kind]; ok {
		bad = &op.IndexError{Family: op.FamilyCachedAttention, Operand: operand, Index: report.index, Length: report.length}
	}
	if bad == nil {
		bad = &op.IndexError{Family: faultFamilies[report.kind], Index: report.index, Length: report.length}
	}
	return bad
}

func (s *stream) Time(queue func() error) (time.Duration, error) {
	if err := s.started.Record(s.handle); err != nil {
		return 0, err
	}
	if err := errors.Join(queue(), s.ended.Record(s.handle), s.ended.Wait()); err != nil {
		return 0, err
	}
	return s.ended.Since(s.started)
}

// Close keeps the stream for reuse, because pinned memory is slow to get, and freeing it waits for the whole GPU.
func (s *stream) Close() {
	if err := s.context.Do(s.Sync); err == nil {
		s.second.watched = nil
		select {
		case s.spareStreams <- s:
			return
		default:
		}
	}
	s.destroy()
}

func (s *stream) destroy() {
	// These fail only once the context is lost, and what they free with it.
	_ = s.context.Do(func() error {
		if s.handle != 0 {
			_ = s.handle.Wait()
			if s.cudnn != 0 {
				_ = s.cudnn.Destroy()
			}
			_ = s.handle.Destroy()
		}
		for _, branch := range s.branches {
			if branch != 0 {
				_ = branch.Destroy()
			}
		}
		destroyEvents(s.started, s.ended, s.forked, s.joined)
		s.second.destroy()
		if s.fault != 0 {
			_ = driver.Free(s.fault)
		}
		if s.report != nil {
			_ = s.report.Free()
		}
		s.staging.close()
		return nil
	})
}

func destroyEvents(events ...driver.Event) {
	for _, e := range events {
		if e != 0 {
			_ = e.Destroy()
		}
	}
}

// A recording is a CUDA graph. It holds copies of every argument.
type recording struct {
	context *driver.Context
	stream  driver.Stream
	graph   driver.Graph
}

func (s *stream) Record(steps []backend.Step) (backend.Recording, error) {
	for i := range steps { // No module may load during the capture.
		if err := steps[i].Plan.WaitForCode(); err != nil {
			return nil, err
		}
	}
	if err := errors.Join(s.startCuDNN(), s.Join()); err != nil {
		return nil, err
	}
	if err := s.handle.BeginCapture(); err != nil {
		return nil, err
	}
	s.second.recorded = []backend.Foreign{}
	failed := cmp.Or(s.recordSteps(steps), s.Join()) // Even after an error, a capture can only end once the streams have joined.
	watched := s.second.recorded
	s.second.recorded = nil
	graph, err := s.handle.EndCapture()
	if err != nil {
		return nil, errors.Join(failed, noteOutOfMemory(err))
	}
	r := &recording{s.context, s.handle, graph}
	if failed != nil {
		r.Close()
		return nil, failed
	}
	if len(watched) > 0 {
		return &watchedRecording{recording: r, watched: watched}, nil
	}
	return r, nil
}

func (r *recording) Replay() error { return r.graph.Launch(r.stream) }

func (r *recording) Close() {
	_ = r.context.Do(r.graph.Destroy) // It fails only once the context is lost.
	r.graph = driver.Graph{}
}
