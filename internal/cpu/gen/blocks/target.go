package main

// A target spells the steps of a kernel in one architecture's instructions. Vector registers are plain numbers.
type target interface {
	// function writes a kernel whose argument's fields the other methods can name.
	function(name string, body func())

	get(to pointer, field string)
	copyPointer(to, from pointer)
	advance(p pointer, bytes int)
	advanceByField(p pointer, field string)
	// repeat runs body a number of times, which is an int or a field's name. Loops may nest five deep.
	repeat(times any, body func())
	// prefetch draws a line into the cache that is nearest to the core, or else into the next.
	prefetch(at operand, nearest bool)

	load(to int, from operand)
	store(to operand, from int)
	// loadHalves widens float16 to float32, and loadBytes widens int8 to int32.
	loadHalves(to int, from operand)
	loadBytes(to int, from operand)
	// loadConstant fills a register with a pattern of 4 or 16 bytes, and loadField with a field of 4.
	loadConstant(to int, pattern string)
	loadField(to int, field string)
	// constant returns an operand that is filled with a pattern, for a kernel without a register to spare. It lasts until the next.
	constant(pattern string) operand
	// broadcast fills a register with 32 bits.
	broadcast(to int, from operand)
	// element returns the 32 bits at an index from an address, as the last operand of a product. It may use the register.
	// A target that multiplies by lanes loads four at once, so the indices must come in order, and the register must last.
	element(register int, from operand, index int) operand

	zero(v int)
	toFloat(v int)
	do(op operation, to, a int, b operand)
	shift(op operation, to int, from operand, bits int)
}

// onlyElement is the index of an element whose neighbours are not needed.
const onlyElement = -1

// A pointer is a general register.
type pointer int

const (
	atWeights pointer = iota
	atUnits
	atInput
	atStrip
	atOut
	atAhead
	// The kernels that stream set the pointers above from these.
	atFirstWeights
	atFirstUnits
	atFirstInput
	atFirstOut
)

// An operand is a vector register, one of its lanes, or memory.
type operand struct {
	kind     operandKind
	register int
	base     pointer
	offset   int // in bytes, or the lane
	symbol   string
}

type operandKind int

const (
	isRegister operandKind = iota
	isLane
	isMemory
	isSymbol
)

func register(v int) operand { return operand{register: v} }

func memory(base pointer, offset int) operand {
	return operand{kind: isMemory, base: base, offset: offset}
}

// An operation sets a vector, to, from a and b.
type operation int

const (
	and operation = iota
	or
	lookUp // the bytes of a that b's bytes index, or 0 for an index of 128
	addBytes
	addFloats
	multiply
	multiplyAdd // to + a·b
	scaleAdd    // to·a + b
	dotQuads    // to + the products of four bytes; on x86, a's are unsigned

	// These shifts may bring in bits from a neighbouring byte.
	bytesLeft
	bytesRight
	lanesLeft
	lanesRight

	// The rest are for x86 without VNNI.
	multiplyBytePairs // unsigned a by signed b, to int16
	multiplyWordPairs // to int32
	addWords
	addLanes
	wordsLeft
	wordsRight
	signedWordsRight
)

// A level is a set of instructions that gets its own kernels.
type level struct {
	// name ends the names of the kernels that multiply integers, and family those of the rest, which levels share.
	name, family           string
	vectorBytes, registers int
	// The heights of the tallest strips of rounded rows and of floats.
	roundedRows, floatRows int
	// streamedRows is the most rounded rows for which widening does not pay.
	streamedRows int
	hasDots      bool
	isARM        bool
}

var (
	x86Levels = []level{
		{name: "AVX2", family: "AVX2", vectorBytes: 32, registers: 16, roundedRows: 4, floatRows: 6, streamedRows: 6},
		{name: "AVX512", family: "AVX512", vectorBytes: 64, registers: 32, roundedRows: 4, floatRows: 8, streamedRows: 8},
		{name: "VNNI", family: "AVX512", vectorBytes: 64, registers: 32, roundedRows: 8, floatRows: 8, streamedRows: 8, hasDots: true},
	}
	// The target keeps some registers for itself, and stands in for SDOT where that is missing.
	armLevels = []level{
		{name: "NEON", family: "NEON", vectorBytes: 16, registers: firstARMScratch, roundedRows: 4, floatRows: 8, streamedRows: 8, isARM: true},
		{name: "SDOT", family: "NEON", vectorBytes: 16, registers: firstARMScratch, roundedRows: 4, floatRows: 8, streamedRows: 8, isARM: true, hasDots: true},
	}
)

// isRoomy reports whether half the registers can hold a chunk's quads.
func (l level) isRoomy() bool { return l.registers > 16 }

// width is the number of rows in a panel.
func (l level) width() int { return 2 * l.vectorBytes / 4 }
