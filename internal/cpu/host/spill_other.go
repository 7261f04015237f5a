//go:build !unix

package host

import "github.com/tenon/tenon/internal/backend"

// Spill is not possible on this system.
func Spill(backend.Block) bool { return false }

// Evict is never needed on this system.
func Evict(backend.Block) {}

// Unspill is never needed on this system.
func Unspill(backend.Block) {}
