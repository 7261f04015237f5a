//go:build !(amd64 || arm64) || noasm

package host

func detectISA() ISA { return Generic }
