package neon

import "fmt"

// NewLabel returns a label that the current kernel does not have yet.
func (f *File) NewLabel() string {
	f.labels++
	return fmt.Sprint("l", f.labels)
}

// Label places a label.
func (f *File) Label(label string) { fmt.Fprintf(&f.code, "%s:\n", label) }

// Skip jumps over body with a branch that lacks its target, such as "BEQ".
func (f *File) Skip(branch string, body func()) {
	past := f.NewLabel()
	f.Go("%s %s", branch, past)
	body()
	f.Label(past)
}

// IfSet runs body unless a general register is 0.
func (f *File) IfSet(register int, body func()) { f.Skip(fmt.Sprintf("CBZ R%d,", register), body) }

// Loop runs body, and again as long as a branch after it is taken.
func (f *File) Loop(branch string, body func()) {
	top := f.NewLabel()
	f.Label(top)
	body()
	f.Go("%s %s", branch, top)
}

// Repeat counts a positive register down to 0.
func (f *File) Repeat(count int, body func()) {
	f.Loop("BNE", func() {
		body()
		f.Go("SUBS $1, R%d", count)
	})
}

// While takes step from a register, and runs body, as long as that leaves it at 0 or more.
func (f *File) While(left, step int, body func()) {
	f.Go("SUBS $%d, R%d", step, left)
	f.Skip("BLT", func() {
		f.Loop("BGE", func() {
			body()
			f.Go("SUBS $%d, R%d", step, left)
		})
	})
	f.Advance(step, left)
}

// Cover runs body with a register at 0, step and so on, and then at the value of
// last. So a row's last vector ends with it, and may repeat part of the one before.
func (f *File) Cover(at, step, last int, body func()) {
	f.Set(at, -step)
	f.Loop("BLT", func() {
		f.Advance(step, at)
		f.Go("CMP R%d, R%d", last, at)
		f.Go("CSEL GT, R%d, R%d, R%d", last, at, at)
		body()
		f.Go("CMP R%d, R%d", last, at)
	})
}
