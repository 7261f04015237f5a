//go:build !amd64 || noasm

package host

func detectISA() ISA { return Generic }
