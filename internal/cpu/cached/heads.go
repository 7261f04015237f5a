package cached

import (
	"math"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/cpu/rowwise"
	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

// steps are the elementwise kernels that move heads between the operands, the cache and a worker's memory.
type steps struct {
	squares, load, turnHalves   rowwise.Kernel
	storeKey, storeValue, widen rowwise.Kernel
	capScores, checksum, blend  rowwise.Kernel
	write, intoLanes, intoRows  rowwise.Kernel
	// queryScale makes the scores logarithms to base 2, unless capScores does that.
	queryScale float32
}

// float16Limit is the least number that rounds to an infinity in float16.
const float16Limit = 65520

func compileSteps(isa host.ISA, d *op.CachedAttention) steps {
	s := steps{storeValue: rowwise.Copy(isa, d.Type, 1, d.CacheType), widen: rowwise.Copy(isa, d.CacheType, 1, op.Float32)}
	compile := func(define func(b *rowwise.Builder)) rowwise.Kernel {
		b := rowwise.New(isa, op.Float32)
		define(b)
		return b.Compile()
	}
	s.load = compile(func(b *rowwise.Builder) {
		if x := b.Dense(d.Type); d.Normed {
			b.Keep(x.Mul(b.PerRow()).Mul(b.Wide()))
		} else {
			b.Keep(x.Mul(expr.Scalar(0)))
		}
	})
	if d.Normed {
		s.squares = compile(func(b *rowwise.Builder) {
			x := b.Dense(d.Type)
			b.Sum(x.Mul(x))
		})
	}
	if d.Pairs > 0 && !d.Interleaved {
		s.turnHalves = compile(func(b *rowwise.Builder) {
			x, y, cos, sin := b.Wide(), b.Wide(), b.Wide(), b.Wide()
			b.Keep(x.Mul(cos).Sub(y.Mul(sin)), x.Mul(sin).Add(y.Mul(cos)))
		})
	}
	s.storeKey = compile(func(b *rowwise.Builder) {
		x := b.Wide()
		if d.CacheType == op.Float16 {
			x = expr.Select(expr.Apply(expr.OpLess, x.Then(expr.OpAbs), expr.Const(float16Limit)), x, expr.Const(math.NaN()))
		}
		b.Store(d.CacheType, x)
	})
	if s.queryScale = float32(float64(d.Scale) * math.Log2E); d.SoftCap > 0 {
		limit := float64(d.SoftCap)
		s.queryScale, s.capScores = d.Scale, compile(func(b *rowwise.Builder) {
			b.Keep(b.Wide().Mul(expr.Const(1 / limit)).Then(expr.OpTanh).Mul(expr.Const(limit * math.Log2E)))
		})
	}
	s.checksum = compile(func(b *rowwise.Builder) { b.Sum(b.Wide()) })
	s.blend = compile(func(b *rowwise.Builder) { b.Keep(b.Wide().Mul(b.PerRow()).Add(b.Wide().Mul(b.PerRow()))) })
	s.write = compile(func(b *rowwise.Builder) { b.Store(d.Type, b.Wide().Mul(b.PerRow())) })
	return s
}

// compileTransposes takes the floats in a query's row, and in a row of a panel.
func (s *steps) compileTransposes(isa host.ISA, width, panel int) {
	s.intoLanes, s.intoRows = rowwise.Copy(isa, op.Float32, width, op.Float32), rowwise.Copy(isa, op.Float32, panel, op.Float32)
}

func shifted(r rowwise.Rows, bytes int) rowwise.Rows {
	return rowwise.Rows{First: unsafe.Add(r.First, bytes), Step: r.Step}
}

// input places one head of q, k or v, in a row for each token from one on.
func (w *worker) input(operand, token, head int) rowwise.Rows {
	size, row := w.Type.Size(), w.Rows[operand]
	return rowwise.Rows{First: w.call.Args[operand].Add(((w.index*w.Tokens+token)*row + head*w.Width) * size).Host(), Step: row * size}
}

// piece returns the rows of the keys or the values from a position on, and how many of them its page has.
func (w *worker) piece(operand, position int) (rowwise.Rows, int) {
	page, row, step := int(w.table[position/w.PageLength]), position%w.PageLength, w.Width*w.CacheType.Size()
	return rowwise.Rows{First: w.call.Args[operand].Add(((page*w.KeyHeads+w.keyHead)*w.PageLength + row) * step).Host(), Step: step}, w.PageLength - row
}

// prepare norms, scales and turns rows of q or k. They are heads of one token if tokenStep is 0, and if it is 1, tokens from that one on.
func (w *worker) prepare(to, from rowwise.Rows, rows, token, tokenStep, normWeights int, scale float32) {
	if w.Normed {
		factors := w.memory[w.factors:][:rows]
		w.squares.Run(rows, w.Width, from, rowwise.Of(factors, 1))
		for i, squares := range factors {
			factors[i] = scale / float32(math.Sqrt(float64(squares/float32(w.Width)+w.Epsilon)))
		}
		w.load.Run(rows, w.Width, from, rowwise.Of(factors, 1), rowwise.Rows{First: w.call.Args[normWeights].Host()}, to)
	} else {
		w.load.RunWith(float64(scale), rows, w.Width, from, to)
	}
	if w.Pairs == 0 {
		return
	}
	angles := func(operand int) rowwise.Rows {
		return rowwise.Rows{First: w.call.Args[operand].Add(4 * (w.index*w.Tokens + token) * w.Pairs).Host(), Step: 4 * tokenStep * w.Pairs}
	}
	cos, sin := angles(op.CachedCos), angles(op.CachedSin)
	if !w.Interleaved {
		partners := shifted(to, 4*w.Pairs)
		w.turnHalves.Run(rows, w.Pairs, to, partners, cos, sin, to, partners)
		return
	}
	vectors := 2 * w.Pairs / w.lanes
	for i, done := 0, vectors*w.lanes/2; i < rows; i++ {
		x, c, s := floats(to.First, i*to.Step, 2*w.Pairs), floats(cos.First, i*cos.Step, w.Pairs), floats(sin.First, i*sin.Step, w.Pairs)
		if vectors > 0 {
			w.turn(turning{unsafe.Pointer(&x[0]), unsafe.Pointer(&c[0]), unsafe.Pointer(&s[0]), unsafe.Pointer(&signs[0]), vectors})
		}
		turnPairs(x[2*done:], c[done:], s[done:])
	}
}

// loadQueries prepares the queries of some tokens, in rows that are so many floats apart.
func (w *worker) loadQueries(rows []float32, step int, tokens span) {
	if tokens.len() == 1 {
		heads := rowwise.Rows{First: w.input(op.CachedQ, tokens.first, w.keyHead*w.group).First, Step: w.Width * w.Type.Size()}
		w.prepare(rowwise.Of(rows, step), heads, w.group, tokens.first, 0, op.CachedQueryNorm, w.queryScale)
		return
	}
	for i := range w.group {
		head := w.input(op.CachedQ, tokens.first, w.keyHead*w.group+i)
		w.prepare(rowwise.Of(rows[i*step:], w.group*step), head, tokens.len(), tokens.first, 1, op.CachedQueryNorm, w.queryScale)
	}
}

// writeCache adds the keys and values of a block's tokens to the cache.
func (w *worker) writeCache(tokens span) {
	prepared := rowwise.Of(w.memory[w.heads:], w.width)
	for token := tokens.first; token < tokens.end; {
		keys, count := w.piece(op.CachedKeys, w.length+token)
		values, _ := w.piece(op.CachedValues, w.length+token)
		count = min(count, tokens.end-token)
		w.prepare(prepared, w.input(op.CachedK, token, w.keyHead), count, token, 1, op.CachedKeyNorm, 1)
		w.storeKey.Run(count, w.Width, prepared, keys)
		w.storeValue.Run(count, w.Width, w.input(op.CachedV, token, w.keyHead), values)
		token += count
	}
}

// stageRow is the floats from one staged key or value to the next. It is padded, so that the rows fall in different sets of the cache.
func (p *plan) stageRow() int { return op.RoundUp(p.width, lineFloats) | lineFloats }

// stageRows copies the keys or the values of at most laneSpan positions to the worker's memory, as float32.
func (w *worker) stageRows(operand int, positions span) rowwise.Rows {
	staged := rowwise.Of(w.memory[w.stage+(operand-op.CachedKeys)*laneSpan*w.stageRow():], w.stageRow())
	for position := positions.first; position < positions.end; {
		rows, count := w.piece(operand, position)
		count = min(count, positions.end-position)
		w.widen.Run(count, w.Width, rows, shifted(staged, (position-positions.first)*staged.Step))
		position += count
	}
	return staged
}

// writeResult divides the sums by the totals, and uses those up.
func (w *worker) writeResult(result *partial, tokens span) {
	shares, size := result.totals[:tokens.len()*w.group], w.Type.Size()
	for q, total := range shares {
		shares[q] = 1 / total
	}
	y := rowwise.Rows{First: w.call.Args[op.CachedY].Add(((w.index*w.Tokens+tokens.first)*w.Heads + w.keyHead*w.group) * w.Width * size).Host(), Step: w.Width * size}
	if tokens.len() == 1 {
		w.write.Run(w.group, w.Width, rowwise.Of(result.sums, w.width), rowwise.Of(shares, 1), y)
		return
	}
	for i := range w.group {
		head := rowwise.Rows{First: unsafe.Add(y.First, i*y.Step), Step: w.Heads * y.Step}
		w.write.Run(tokens.len(), w.Width, rowwise.Of(result.sums[i*w.width:], w.group*w.width), rowwise.Of(shares[i:], w.group), head)
	}
}

// clearPadding zeroes the key head's share of the results of the sequence's padding.
func (w *worker) clearPadding() {
	token := w.Heads * w.Width * w.Type.Size()
	share := (w.Tokens - w.count) * token / w.KeyHeads
	clear(backend.Slice[byte](w.call.Args[op.CachedY].Add((w.index*w.Tokens+w.count)*token+w.keyHead*share), share))
}
