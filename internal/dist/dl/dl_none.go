//go:build nocuda || !linux || android || !(amd64 || arm64)

package dl

import "errors"

var errUnsupported = errors.New("only a program for linux/amd64 or linux/arm64 that was built without the nocuda tag can load libraries")

// Open fails on this platform.
func Open(string) (Library, error) { return 0, errUnsupported }

// Symbol finds nothing on this platform.
func (Library) Symbol(string) uintptr { return 0 }

// Bind fails on this platform.
func (Library) Bind(map[string]any) error { return errUnsupported }
