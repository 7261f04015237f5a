// Package qconv computes quantised convolutions on the CPU.
package qconv

import "github.com/tenon/tenon/internal/cpu/host"

// Register adds the algorithms to a machine.
func Register(*host.Machine) {}
