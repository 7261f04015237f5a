//go:build !(linux && amd64)

package host

import "errors"

func requestTiles() error { return errors.New("tenon uses the tile registers only on Linux") }
