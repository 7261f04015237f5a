//go:build !linux

package stablefile

import "os"

func awaitWriteInProgress(*os.File) error { return nil }
