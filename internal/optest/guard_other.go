//go:build !unix

package optest

import "errors"

const hasGuardPages = false

func guardedPages(int) ([]byte, func(), error) { return nil, nil, errors.ErrUnsupported }
