package dist

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/dist/collective"
	"github.com/tenon/tenon/internal/dist/launcher"
	"github.com/tenon/tenon/internal/dist/mpi"
	"github.com/tenon/tenon/internal/dist/nccl"
	"github.com/tenon/tenon/internal/dist/rendezvous"
	"github.com/tenon/tenon/internal/gpu/driver"
)

// Options changes how [Init] sets a world up. The zero value suits most programs.
type Options struct {
	// Device is as for [tenon.Open], and "" means "auto". Under a launcher, "auto" and "cuda" deal
	// out the host's GPUs by local rank. All ranks must get a GPU, or all the CPU.
	Device string
	// DeviceOptions go to [tenon.Open]. Unless they set the threads, ranks that share processors divide them.
	DeviceOptions []tenon.DeviceOption
	// Timeout bounds Init and every later wait for other ranks. The default is TENON_DIST_TIMEOUT, such as "90s", or else five minutes.
	Timeout time.Duration
}

const defaultTimeout = 5 * time.Minute

func (o Options) timeout() (time.Duration, error) {
	text := strings.TrimSpace(os.Getenv("TENON_DIST_TIMEOUT"))
	switch {
	case o.Timeout < 0:
		return 0, fmt.Errorf("the timeout is negative: %v", o.Timeout)
	case o.Timeout > 0 || text == "":
		return cmp.Or(o.Timeout, defaultTimeout), nil
	}
	timeout, err := time.ParseDuration(text)
	if err != nil || timeout <= 0 {
		return 0, fmt.Errorf("TENON_DIST_TIMEOUT is %q, and must be a positive time with a unit, such as 90s or 10m", text)
	}
	return timeout, nil
}

// Init opens this rank's device and joins the other ranks. It returns once all have joined, or with an error when ctx
// ends or the timeout has passed. Under a launcher, call it once in a process. Close the world before the process ends.
func Init(ctx context.Context, options Options) (*World, error) {
	options.Device = cmp.Or(options.Device, "auto")
	place, err := launcher.Read(os.Getenv)
	j := &joiner{Options: options, World: &World{place: place}}
	if err == nil {
		j.Timeout, err = options.timeout()
	}
	if err == nil {
		ctx, cancel := context.WithTimeoutCause(ctx, j.Timeout, collective.TimedOut(j.Timeout))
		defer cancel()
		err = j.join(ctx)
	}
	if err != nil {
		j.giveUp()
		return nil, fmt.Errorf("dist: %w", err)
	}
	return j.World, nil
}

// A member is what a rank tells the others as they join.
type member struct {
	Host  string
	GPU   string   `json:",omitempty"` // its UUID
	ID    *nccl.ID `json:",omitempty"` // from rank 0, if that has a GPU
	Error string   `json:",omitempty"` // why the rank cannot take part
	processors
}

// A joiner is the state of Init.
type joiner struct {
	Options
	*World
	ordinal   int       // of the GPU
	mpi       *mpi.Comm // or nil, if the ranks meet without it
	whyNotGPU error     // if "auto" took the CPU
}

func (j *joiner) join(ctx context.Context) (err error) {
	if j.place.Launcher == "" {
		j.device, err = tenon.Open(j.Options.Device, j.DeviceOptions...)
		return j.makeTurn(ctx, err)
	}
	own, ownErr := j.introduce()
	if ownErr != nil {
		const longest = 600
		own.Error = ownErr.Error()[:min(len(ownErr.Error()), longest)]
	}
	members, err := j.meet(ctx, own)
	if err := cmp.Or(ownErr, err, checkMembers(members)); err != nil {
		return err
	}
	if own.GPU != "" {
		return j.makeTurn(ctx, j.startNCCL(ctx, members))
	}
	if j.mpi != nil {
		j.transport, j.backend = j.mpi, j.mpi.String()
	}
	j.device, err = tenon.Open("cpu", append([]tenon.DeviceOption{tenon.WithThreads(threadsFor(members))}, j.DeviceOptions...)...)
	return j.makeTurn(ctx, err)
}

// makeTurn is the last part of joining, unless an earlier one has failed.
func (j *joiner) makeTurn(ctx context.Context, earlier error) error {
	if earlier != nil {
		return earlier
	}
	return j.device.Infer(ctx, func(s *tenon.Scope) error {
		j.turn = s.Keep(s.Empty(tenon.Uint8, 1))
		return nil
	})
}

// introduce opens the rank's GPU, if it is to have one, and describes the rank.
func (j *joiner) introduce() (own member, err error) {
	own.processors = ownProcessors()
	if own.Host, err = os.Hostname(); err != nil || j.Options.Device == "cpu" {
		return own, err
	}
	name := j.Options.Device
	if name == "auto" || name == "cuda" {
		count, _ := driver.DeviceCount() // Open gives the reason if there is none.
		name = fmt.Sprint("cuda:", j.place.LocalRank%max(count, 1))
	}
	if j.device, err = tenon.Open(name, j.DeviceOptions...); err != nil {
		if j.Options.Device == "auto" && errors.Is(err, tenon.ErrDevice) {
			j.whyNotGPU, err = err, nil
		}
		return own, err
	}
	j.ordinal, _ = strconv.Atoi(strings.TrimPrefix(j.device.Name(), "cuda:"))
	if own.GPU, err = driver.DeviceUUID(j.ordinal); err != nil {
		return own, err
	}
	if j.place.Rank > 0 {
		return own, nccl.Load()
	}
	id, err := nccl.NewID()
	own.ID = &id
	return own, err
}

// meet exchanges the descriptions of all ranks.
func (j *joiner) meet(ctx context.Context, own member) ([]member, error) {
	p, onGPU := j.place, j.device != nil
	if p.Size == 1 {
		return []member{own}, nil
	}
	record, _ := json.Marshal(own) // It has only strings and numbers.
	var records []json.RawMessage
	var err error
	switch wantsGPU := onGPU || own.Error != "" && j.Options.Device != "cpu"; {
	case wantsGPU && p.Address != "":
		records, err = rendezvous.AllGather(ctx, p, record)
	case p.HasMPI:
		records, err = j.meetThroughMPI(ctx, record)
	case wantsGPU:
		err = fmt.Errorf("%s started %d ranks, but MASTER_ADDR and MASTER_PORT are not both set; set them to the host of rank 0 and a free port there", p.Launcher, p.Size)
	default:
		err = fmt.Errorf("%s started %d ranks on the CPU, and those communicate through MPI; start them with mpirun, or with srun --mpi=pmix or --mpi=pmi2", p.Launcher, p.Size)
		err = errors.Join(err, j.whyNotGPU)
	}
	members := make([]member, len(records))
	for i := 0; i < len(records) && err == nil; i++ {
		err = json.Unmarshal(records[i], &members[i])
	}
	if err != nil {
		return nil, err
	}
	return members, nil
}

func (j *joiner) meetThroughMPI(ctx context.Context, record []byte) (records []json.RawMessage, err error) {
	const recordBytes = 8 << 10 // more than a member can take
	if j.mpi, err = mpi.Start(ctx, j.place, j.Timeout); err != nil {
		return nil, err
	}
	padded := bytes.Repeat([]byte{' '}, recordBytes)
	copy(padded, record)
	all, err := j.mpi.AllGather(ctx, padded)
	for ; err == nil && len(all) > 0; all = all[recordBytes:] {
		records = append(records, all[:recordBytes])
	}
	return records, err
}

func checkMembers(members []member) error {
	for rank, m := range members {
		if m.Error != "" {
			return fmt.Errorf("%w: rank %d: %s", ErrPeer, rank, m.Error)
		}
	}
	for rank, m := range members {
		if first := members[0]; (m.GPU == "") != (first.GPU == "") {
			return fmt.Errorf("%w: of rank 0 on %s and rank %d on %s, only one has a GPU; name the device to see why", ErrMismatch, first.Host, rank, m.Host)
		}
	}
	return nil
}

func (j *joiner) startNCCL(ctx context.Context, members []member) error {
	if j.mpi != nil { // It has done its part.
		if err := j.mpi.Close(); err != nil {
			return err
		}
	}
	own := members[j.place.Rank]
	for rank, other := range members {
		if rank != j.place.Rank && other.GPU == own.GPU {
			if err := nccl.ShareGPU(own.Host, j.place.Rank); err != nil {
				return err
			}
		}
	}
	if members[0].ID == nil {
		return fmt.Errorf("%w: rank 0 sent no id for NCCL", ErrMismatch)
	}
	comm, err := nccl.Start(ctx, *members[0].ID, j.ordinal, j.place.Rank, j.place.Size, j.Timeout)
	if err == nil {
		j.transport, j.backend = comm, comm.String()
	}
	return err
}

// giveUp releases what a failed Init has made. The error that Init has is the one to report.
func (j *joiner) giveUp() {
	if j.device != nil {
		_ = j.device.Close()
	}
	if j.mpi != nil {
		_ = j.mpi.Close()
	}
}
