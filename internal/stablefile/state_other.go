//go:build !unix

package stablefile

import "os"

func stateOf(file *os.File) (state, error) {
	info, err := file.Stat()
	if err != nil {
		return state{}, err
	}
	return state{FileInfo: info, changed: info.ModTime()}, nil
}
