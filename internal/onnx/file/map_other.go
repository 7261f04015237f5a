//go:build !unix

package file

import "os"

func mapFile(*os.File) (data []byte, unmap func()) { return nil, nil }
