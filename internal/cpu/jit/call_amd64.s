//go:build !noasm

#include "go_asm.h"
#include "textflag.h"

// The code takes the block in DI, the scalars in SI and its frame in DX. It keeps SP and BP.
// The frame here is frameBytes, and slotBytes more to align it.
TEXT ·call(SB), 0, $8256-24
	MOVQ entry+0(FP), AX
	MOVQ b+8(FP), DI
	MOVQ scalars+16(FP), SI
	LEAQ (const_slotBytes-1)(SP), DX
	ANDQ $-const_slotBytes, DX
	CALL AX
	VZEROUPPER
	RET

TEXT ·Fence(SB), NOSPLIT, $0-0
	SFENCE
	RET
