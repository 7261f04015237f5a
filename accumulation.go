package tenon

// A gradient may be accumulated over several Dos. Before a Do first changes one, it copies what the earlier
// ones left there, so that a failure can put that back.

// claimGrad comes before any look at a parameter's gradient. It reports whether one is pending.
func (s *Scope) claimGrad(p *parameter, want lease) (pending bool) {
	s.use(p.grad.mem, want)
	if rec := s.run.recorder; rec != nil {
		return rec.noteGradient(p, want).after
	}
	if p.lost {
		s.fail(ErrGradient, "a replay that failed may have used up the gradient accumulated before it; call ClearGrad, and accumulate it again")
	}
	return p.pending
}

// beginGradientWrite makes a gradient pending, and reports whether it was.
func (s *Scope) beginGradientWrite(p *parameter) (accumulate bool) {
	accumulate = s.claimGrad(p, writing)
	if !s.trains(p) {
		s.fail(ErrGradient, "a parameter was frozen between its use and Backward")
	}
	s.allocateGradient(p)
	if rec := s.run.recorder; rec != nil {
		rec.gradients[p].after = true
	} else {
		s.backUpGradient(p.grad.mem)
		p.pending = true
	}
	return accumulate
}

func (s *Scope) allocateGradient(p *parameter) {
	if mem := p.grad.mem; mem.block.Size == 0 {
		mem.block = s.block(p.grad.layout.Bytes())
		mem.ptr, mem.shared.holding.block = mem.block.Ptr, mem.block
	}
}

// backUpGradient comes before each write to shared memory, and does nothing unless that is a gradient.
func (s *Scope) backUpGradient(mem *storage) {
	p, backups := mem.gradientOf(), s.run.gradientBackups
	if _, changed := backups[p]; p == nil || changed {
		return
	}
	var backup *Tensor
	if p.pending {
		copied := s.copyOf(p.grad, p.grad.layout)
		backup = copied.handle(copied.layout)
		s.run.drop(copied)
	}
	backups[p] = backup
}

// holdsEarlierGradient reports whether p's gradient has a part that an earlier Do left.
func (r *run) holdsEarlierGradient(p *parameter) bool {
	backup, changed := r.gradientBackups[p]
	return backup != nil || !changed && p.pending
}

// endGradient clears a gradient for good: a failure later in the Do does not bring it back.
func (s *Scope) endGradient(p *parameter) {
	s.use(p.grad.mem, writing)
	if rec := s.run.recorder; rec != nil {
		use := rec.noteGradient(p, writing)
		if use.after = false; !use.ended {
			use.ended, use.endedAt = true, len(rec.steps)
		}
		return
	}
	s.run.dropBackup(p)
	p.pending, p.lost, s.run.gradientBackups[p] = false, false, nil
}

func (r *run) dropBackup(p *parameter) {
	if backup := r.gradientBackups[p]; backup != nil {
		r.drop(backup)
	}
	delete(r.gradientBackups, p)
}

// finishGradients ends a Do's changes to gradients. If the Do failed, it undoes them.
func (s *Scope) finishGradients(failed bool) {
	for p, backup := range s.run.gradientBackups {
		if failed {
			if backup != nil {
				p.lost = !s.restoreGradient(p, backup)
			}
			p.pending = backup != nil && !p.lost
		}
		s.run.dropBackup(p)
	}
}

func (s *Scope) restoreGradient(p *parameter, backup *Tensor) (restored bool) {
	defer func() { _ = recover() }() // Only a device that has failed refuses the copy, and the Do has its error.
	s.copyInto(p.grad, backup)
	return s.run.sync() == nil
}
