package neon

import "github.com/tenon/tenon/internal/cpu/a64"

// A Number is the type of a sum.
type Number struct {
	Name                     string
	Size                     int
	Plus, Max, AddPairs, Mad string // instructions; Max lets NaN through
}

// The types of sums.
var (
	Float32 = Number{"Float32", 4, "fadd.4s", "fmax.4s", "faddp.4s", "fmla.4s"}
	Float64 = Number{"Float64", 8, "fadd.2d", "fmax.2d", "faddp.2d", "fmla.2d"}
	Int32   = Number{"Int32", 4, "add.4s", "smax.4s", "addp.4s", "mla.4s"}
)

// Lanes is how many fit a vector.
func (n Number) Lanes() int { return Bytes / n.Size }

// Shape ends the names of its instructions.
func (n Number) Shape() string { return a64.Shape(n.Size) }

// Load is the instruction that loads one.
func (n Number) Load() string { return "ldr" + a64.Width(n.Size) }

// The largest block, which leaves eight vector registers.
const (
	MostRows    = 6
	MostVectors = 4
)

// A Block is the sums of a product that are in registers at once. The left
// operand's part of each row is in the vector register with the row's number,
// and the right operand passes through the two spare ones in turn.
type Block struct{ Rows, Vectors int }

// Sum is the register of a sum.
func (b Block) Sum(row, vector int) int { return 8 + row*b.Vectors + vector }

// Spare is one of the two registers that hold neither sums nor the left operand.
func (Block) Spare(i int) int { return MostRows + i%2 }

// Each visits the sums, row by row.
func (b Block) Each(visit func(sum, row, vector int)) {
	for row := range b.Rows {
		for vector := range b.Vectors {
			visit(b.Sum(row, vector), row, vector)
		}
	}
}

// Clear sets the sums to 0.
func (f *File) Clear(b Block) { b.Each(func(sum, _, _ int) { f.Zero(sum) }) }

// Rectify applies ReLU to the sums.
func (f *File) Rectify(b Block, n Number) {
	f.Zero(b.Spare(0))
	b.Each(func(sum, _, _ int) { f.Do(n.Max, sum, sum, b.Spare(0)) })
}

// MultiplyRow adds the products of the first lane of each left operand and a row in memory.
func (f *File) MultiplyRow(b Block, n Number, right int) {
	for vector := range b.Vectors {
		f.Do("ldr.q", b.Spare(vector), right, vector*Bytes)
		for row := range b.Rows {
			f.Do(n.Mad+" lane", b.Sum(row, vector), b.Spare(vector), row, 0)
		}
	}
}

// RowRegisters are general registers for pointers to the rows of a block.
func RowRegisters(rows int) []int { return []int{19, 20, 21, 22, 23, 24, 25, 26}[:rows] }
