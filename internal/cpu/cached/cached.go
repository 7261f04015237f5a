// Package cached computes attention over a cache of keys and values on the CPU.
package cached

import (
	"math"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/cpu/rowwise"
	"github.com/tenon/tenon/internal/op"
)

// Register adds the algorithms to a machine.
func Register(m *host.Machine) {
	m.Register(op.FamilyCachedAttention, backend.For("rows", func(d op.CachedAttention) (*backend.Plan, error) {
		p := &problem{d, rowwise.Copy(m.ISA, d.Type, 1, op.Float32), rowwise.Copy(m.ISA, d.CacheType, 1, op.Float32)}
		task := p.attend
		return &backend.Plan{Workspace: m.Threads * 4 * op.MaxCachedWidth * 4, Run: func(s backend.Stream, call *backend.Call) error {
			for i := range d.Sequences {
				if err := d.CheckSequence(p.sequence(call, i)); err != nil {
					return err
				}
			}
			host.For(s, d.Sequences*d.KeyHeads, task, call, 0)
			return nil
		}}, nil
	}))
}

type problem struct {
	op.CachedAttention
	widenInput, widenCache rowwise.Kernel
}

func (p *problem) sequence(call *backend.Call, i int) (count, length int, table []int32) {
	if count = p.Tokens; p.HasCounts {
		count = int(backend.Slice[int32](call.Args[op.CachedCounts], p.Sequences)[i])
	}
	length = int(backend.Slice[int32](call.Args[op.CachedLengths], p.Sequences)[i])
	return count, length, backend.Slice[int32](call.Args[op.CachedTable], p.Sequences*p.TableLength)[i*p.TableLength:]
}

func (p *problem) load(call *backend.Call, x []float32, operand, token, head int) {
	p.widenInput.Run(1, p.Width, rowwise.Rows{First: call.Args[operand].Add((token*p.Rows[operand] + head*p.Width) * p.Type.Size()).Host()}, rowwise.Of(x, 0))
	if operand == op.CachedV {
		return
	}
	if p.Normed {
		scale := float32(1 / math.Sqrt(float64(dot(x, x)/float32(p.Width)+p.Epsilon)))
		for i, w := range backend.Slice[float32](call.Args[op.CachedQueryNorm+operand], p.Width) {
			x[i] *= scale * w
		}
	}
	for i := range p.Pairs {
		a, b, at := i, p.Pairs+i, token*p.Pairs+i
		if p.Interleaved {
			a, b = 2*i, 2*i+1
		}
		cos, sin := backend.Slice[float32](call.Args[op.CachedCos], at+1)[at], backend.Slice[float32](call.Args[op.CachedSin], at+1)[at]
		x[a], x[b] = x[a]*cos-x[b]*sin, x[a]*sin+x[b]*cos
	}
}

func dot(a, b []float32) (sum float32) {
	for i, v := range a {
		sum += v * b[i]
	}
	return sum
}

func store(t op.DType, to unsafe.Pointer, x []float32) {
	for i, v := range x {
		t.Store(unsafe.Add(to, i*t.Size()), float64(v))
	}
}

func (p *problem) attend(call *backend.Call, _, worker, tile int) {
	s, keyHead, group := tile/p.KeyHeads, tile%p.KeyHeads, p.Heads/p.KeyHeads
	count, length, table := p.sequence(call, s)
	memory := backend.Slice[float32](call.Workspace.Add(worker*4*op.MaxCachedWidth*4), 3*p.Width)
	q, x, sums := memory[:p.Width], memory[p.Width:2*p.Width], memory[2*p.Width:]
	row := func(operand, position int) unsafe.Pointer {
		return call.Args[operand].Add(((int(table[position/p.PageLength])*p.KeyHeads+keyHead)*p.PageLength + position%p.PageLength) * p.Width * p.CacheType.Size()).Host()
	}
	for t := range p.Tokens {
		token := s*p.Tokens + t
		for i := 0; i < 2 && t < count; i++ {
			p.load(call, x, op.CachedK+i, token, keyHead)
			store(p.CacheType, row(op.CachedKeys+i, length+t), x)
		}
		for head := keyHead * group; head < (keyHead+1)*group; head++ {
			clear(sums)
			if t < count {
				p.load(call, q, op.CachedQ, token, head)
				peak, total := -math.MaxFloat32, 0.0
				for position := p.FirstSeen(length + t); position <= length+t; position++ {
					p.widenCache.Run(1, p.Width, rowwise.Rows{First: row(op.CachedKeys, position)}, rowwise.Of(x, 0))
					score := float64(dot(q, x) * p.Scale)
					if c := float64(p.SoftCap); c > 0 {
						score = c * math.Tanh(score/c)
					}
					shrink := math.Exp(min(peak-score, 0))
					peak = max(peak, score)
					weight := math.Exp(score - peak)
					total = total*shrink + weight
					p.widenCache.Run(1, p.Width, rowwise.Rows{First: row(op.CachedValues, position)}, rowwise.Of(x, 0))
					for i, v := range x {
						sums[i] = sums[i]*float32(shrink) + float32(weight)*v
					}
				}
				for i := range sums {
					sums[i] /= float32(total)
				}
			}
			store(p.Type, call.Args[op.CachedY].Add((token*p.Heads+head)*p.Width*p.Type.Size()).Host(), sums)
		}
	}
}
