//go:build !noasm

#include "textflag.h"

// The code takes the block in R0, the scalars in R1 and its frame in R2. It keeps R18, and those from R27 on.
// The frame here is a vector for each of the frameBytes/slotBytes slots, and one more to align it.
TEXT ·call(SB), 0, $2064-24
	MOVD entry+0(FP), R3
	MOVD b+8(FP), R0
	MOVD scalars+16(FP), R1
	ADD  $16, RSP, R2

	// Another core may have written the code, where this one has fetched older code.
	ISB  $15
	CALL (R3)
	RET

// The code starts on a page, and so on a line of each cache.
TEXT ·publish(SB), NOSPLIT, $0-24
	MOVD code_base+0(FP), R0
	MOVD code_len+8(FP), R1
	ADD  R0, R1
	MRS  CTR_EL0, R2
	MOVD $4, R3

	UBFX $16, R2, $4, R4 // log₂ of the words in a line of data
	LSL  R4, R3, R4
	MOVD R0, R5

clean:
	DC  CVAU, R5
	ADD R4, R5
	CMP R1, R5
	BLO clean
	DSB $11 // ISH

	AND $15, R2, R4 // and in a line of instructions
	LSL R4, R3, R4

invalidate:
	WORD $0xd50b7520 // ic ivau, x0
	ADD  R4, R0
	CMP  R1, R0
	BLO  invalidate
	DSB  $11
	ISB  $15
	RET
