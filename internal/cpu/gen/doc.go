// Package gen holds the programs that write the CPU's assembly, one folder for
// each package that has some. It is a module of its own, so that users of tenon
// never download avo. Run `go generate ./...` here after a change.
package gen
