//go:build !unix

package onnxfile

import "os"

func mapFile(*os.File) (data []byte, unmap func()) { return nil, nil }
