package reduce

import (
	"math"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/elementwise"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

func planSoftmax(m *host.Machine, d op.Softmax) *backend.Plan {
	x, y := array{dtype: d.Type, operand: op.SoftmaxX}, array{dtype: d.Type, operand: op.SoftmaxY}
	var p *rowPlan
	var result *expr.Expr
	var fetch op.OperandSet
	if d.Backward {
		p = newRowPlan(&schedule{machine: m}, d.Rows, d.Length, y, array{dtype: d.Type, operand: op.SoftmaxYGrad}, x)
		y, dy := inputX, inputOther
		fetch = 1<<rowNextX | 1<<rowNextOther
		if d.Log {
			p.total, result = p.compile(elementwise.FoldSum, 1<<rowKept, dy), dy.Sub(y.Then(expr.OpExp).Mul(inputTotal))
		} else {
			p.total, result = p.compile(elementwise.FoldSum, 1<<rowKept, dy.Mul(y)), y.Mul(dy.Sub(inputTotal))
		}
	} else {
		p = newRowPlan(&schedule{machine: m}, d.Rows, d.Length, x, x, y)
		if d.Log {
			result = p.logProbabilities()
		} else {
			result = p.sumExponentials(true).Mul(expr.Const(1).Div(inputTotal))
		}
	}
	p.write = p.compile(elementwise.NoFold, fetch, result)
	p.addPasses()
	return &backend.Plan{Workspace: p.workspace, Run: p.run}
}

type crossEntropy struct {
	*rowPlan
	op.CrossEntropy
	labels array
	// Forward, losses has the sum for each group of rows, and logarithm is applied to their totals.
	losses    array
	logarithm *elementwise.Kernel
}

func planCrossEntropy(m *host.Machine, d op.CrossEntropy) *backend.Plan {
	logits := array{dtype: d.Type, operand: op.CrossEntropyLogits}
	c := &crossEntropy{CrossEntropy: d, labels: array{dtype: d.LabelType, operand: op.CrossEntropyLabels}}
	c.rowPlan = newRowPlan(&schedule{machine: m}, d.Rows, d.Classes, logits, logits, logits)
	if exponential := c.sumExponentials(d.Backward); d.Backward {
		c.out.operand, c.scalar, c.visit = op.CrossEntropyLogitsGrad, c.rowGradient, c.correctLabels
		c.write = c.compile(elementwise.NoFold, 0, exponential.Mul(expr.Scalar(0).Div(inputTotal)))
	} else {
		wide := d.Type.Wide()
		c.losses, c.visit = c.reserve(op.Float64, c.groups()), c.addLosses
		c.logarithm = elementwise.Compile(m.ISA, elementwise.Spec{
			Program: expr.Compile(1, expr.Input(0).Then(expr.OpLog)), Compute: wide,
			Types: [op.MaxOperands]op.DType{wide, wide}, Cols: [op.MaxOperands]int{1, 1},
		})
	}
	c.addPasses()
	return &backend.Plan{Workspace: c.workspace, Run: c.runChecked}
}

func (c *crossEntropy) label(call *backend.Call, row int) int64 {
	if c.LabelType == op.Int32 {
		return int64(*(*int32)(c.labels.at(call, row)))
	}
	return *(*int64)(c.labels.at(call, row))
}

// countLabels returns the number of rows that are not ignored, or an error for the first label that is out of range.
func (c *crossEntropy) countLabels(call *backend.Call) (count float64, err error) {
	for row := range c.Rows {
		if label := c.label(call, row); label >= 0 && label < int64(c.Classes) {
			count++
		} else if label != op.IgnoredLabel {
			return 0, &op.IndexError{Family: op.FamilyCrossEntropy, Index: label, Length: int64(c.Classes)}
		}
	}
	return count, nil
}

func (c *crossEntropy) runChecked(stream backend.Stream, call *backend.Call) error {
	count, err := c.countLabels(call)
	if err != nil {
		return err
	}
	if c.Backward {
		return c.run(stream, call)
	}
	losses, sum := unsafe.Slice((*float64)(c.losses.at(call, 0)), c.groups()), 0.0
	clear(losses)
	err = c.run(stream, call)
	for _, loss := range losses {
		sum += loss
	}
	c.Type.Store(call.Args[op.CrossEntropyLoss].Host(), sum/count)
	op.Float64.Store(call.Args[op.CrossEntropyCount].Host(), count)
	return err
}

// shiftedLogit is the logit at an element less the peak at a position.
func (c *crossEntropy) shiftedLogit(call *backend.Call, element, at int) float64 {
	return c.Type.Load(c.x.at(call, element)) - c.peaks.dtype.Load(c.peaks.at(call, at))
}

func (c *crossEntropy) addLosses(call *backend.Call, group, row, n, at int) {
	b := elementwise.Block{Rows: 1, Cols: n}
	b.Ptr[0], b.Ptr[1] = c.totals.at(call, at), c.totals.at(call, at)
	c.logarithm.Run(&b)
	sum := 0.0
	for i := range n {
		if label := c.label(call, row+i); label != op.IgnoredLabel {
			sum += c.totals.dtype.Load(c.totals.at(call, at+i)) - c.shiftedLogit(call, (row+i)*c.Classes+int(label), at+i)
		}
	}
	*(*float64)(c.losses.at(call, group)) += sum
}

// rowGradient is the gradient of each row's loss.
func (c *crossEntropy) rowGradient(call *backend.Call) float64 {
	return c.Type.Load(call.Args[op.CrossEntropyLoss].Host()) / op.Float64.Load(call.Args[op.CrossEntropyCount].Host())
}

// correctLabels turns scaled probabilities into the gradient. The label's own
// is worked out afresh, as taking 1 from a rounded probability would cancel.
func (c *crossEntropy) correctLabels(call *backend.Call, _, row, n, at int) {
	scale := c.rowGradient(call)
	for i := range n {
		label, first := c.label(call, row+i), (row+i)*c.Classes
		if label == op.IgnoredLabel {
			clear(unsafe.Slice((*byte)(c.out.at(call, first)), c.Classes*c.Type.Size()))
			continue
		}
		probability := math.Exp(c.shiftedLogit(call, first+int(label), at+i)) / c.totals.dtype.Load(c.totals.at(call, at+i))
		c.Type.Store(c.out.at(call, first+int(label)), (probability-1)*scale)
	}
}
