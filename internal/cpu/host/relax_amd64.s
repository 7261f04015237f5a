//go:build !noasm

#include "textflag.h"

TEXT ·relax(SB), NOSPLIT, $0-0
	PAUSE
	RET
