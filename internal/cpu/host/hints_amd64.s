//go:build !noasm

#include "textflag.h"

TEXT ·relax(SB), NOSPLIT, $0-0
	PAUSE
	RET

TEXT ·prefetchForWriting(SB), NOSPLIT, $0-32
	MOVQ first+0(FP), SI
	MOVQ rows+8(FP), CX
	MOVQ step+16(FP), BX
	MOVQ bytes+24(FP), DI

row:
	LEAQ (SI)(DI*1), DX
	MOVQ SI, AX
	ANDQ $-64, AX

line:
	BYTE $0x0F; BYTE $0x0D; BYTE $0x08 // PREFETCHW (AX)
	ADDQ $64, AX
	CMPQ AX, DX
	JB   line
	ADDQ BX, SI
	DECQ CX
	JG   row
	RET
