package optest

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

// A run is one call of a plan, in memory of its own.
type run struct {
	*problem
	memory
}

// execute returns each operand's memory after the call.
func (r *run) execute(plan *backend.Plan, recorded bool) (results [][]byte, err error) {
	defer r.free()
	call, err := r.prepare(plan)
	if err != nil {
		return nil, err
	}
	if recorded {
		var recording backend.Recording
		if recording, err = r.stream.Record([]backend.Step{{Plan: plan, Call: call}}); err != nil {
			return nil, err
		}
		defer recording.Close()
		err = recording.Replay()
	} else {
		err = plan.Run(r.stream, &call)
	}
	if err := r.checkError(errors.Join(err, r.stream.Sync())); err != nil {
		return nil, err
	}
	if results, err = r.download(); err != nil {
		return nil, err
	}
	for out, in := range r.InPlace {
		results[out], results[in] = results[in], r.images[in]
	}
	return results, r.checkUntouched(results)
}

func (r *run) prepare(plan *backend.Plan) (call backend.Call, err error) {
	misaligned := reflect.ValueOf(r.Desc).FieldByName("Misaligned")
	call = backend.Call{Args: make([]backend.Ptr, len(r.operands)), Scalars: r.Scalars}
	for i, o := range r.operands {
		shift := 0
		if misaligned.IsValid() && op.OperandSet(misaligned.Uint()).Has(i) {
			shift = o.Type.Size()
		}
		if call.Args[i], err = r.place(o.Name, r.images[i], shift); err != nil {
			return call, err
		}
	}
	for out, in := range r.InPlace {
		call.Args[out] = call.Args[in]
	}
	if call.Workspace, err = r.scratch("the workspace", plan.Workspace); err != nil || plan.Packing == nil {
		return call, err
	}
	original := call.Args[plan.Packing.Operand]
	if call.Args[plan.Packing.Operand], err = r.scratch("the packed operand", plan.Packing.Bytes); err != nil {
		return call, err
	}
	if err := plan.Packing.Run(r.stream, call.Args[plan.Packing.Operand], original); err != nil {
		return call, err
	}
	return call, r.checkUnpack(plan.Packing, call.Args[plan.Packing.Operand])
}

// checkUnpack verifies that a packing that can be undone gives the operand back, and writes nothing between its elements.
func (r *run) checkUnpack(packing *backend.Packing, packed backend.Ptr) error {
	if packing.Unpack == nil {
		return nil
	}
	want, apart := r.images[packing.Operand], memory{backend: r.backend, stream: r.stream, atStart: r.atStart}
	defer apart.free()
	restored, err := apart.place("the unpacked operand", bytes.Repeat([]byte{poison}, len(want)), 0)
	if err != nil {
		return err
	}
	if err := packing.Unpack(r.stream, restored, packed); err != nil {
		return err
	}
	got, err := apart.download()
	if err == nil && !bytes.Equal(got[0], want) {
		return fmt.Errorf("unpacking does not give %s back", r.operands[packing.Operand].Name)
	}
	return err
}

func (r *run) checkError(err error) error {
	if errors.Is(r.wantErr, op.ErrSumOverflow) {
		if errors.Is(err, op.ErrSumOverflow) {
			return nil
		}
		return errors.Join(fmt.Errorf("want the error %q", r.wantErr.Error()), err)
	}
	var got, want *op.IndexError
	if !errors.As(r.wantErr, &want) {
		return err
	}
	if !errors.As(err, &got) || *got != *want {
		return errors.Join(fmt.Errorf("want the error %q", want.Error()), err)
	}
	return nil
}

// checkUntouched verifies that inputs, and the gaps in outputs, are as they were.
func (r *run) checkUntouched(results [][]byte) error {
	for i, o := range r.operands {
		after := results[i]
		if o.Role.Writes() {
			if o.Padding > 0 || o.Type == op.Bit {
				continue
			}
			after = bytes.Clone(after)
			size := o.Type.Size()
			o.Offsets(func(at int) { copy(after[at*size:][:size], r.images[i][at*size:]) })
		}
		if !bytes.Equal(after, r.images[i]) {
			return fmt.Errorf("the call changed memory of %s that it must not write", o.Name)
		}
	}
	return nil
}
