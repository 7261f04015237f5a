//go:build !noasm

#include "textflag.h"

TEXT ·relax(SB), NOSPLIT, $0-0
	YIELD
	RET

// No measurement says that it would help here.
TEXT ·prefetchForWriting(SB), NOSPLIT, $0-32
	RET
