//go:build !noasm

package gather

func copyAbreast(out *byte, stride int, from *[2 * abreast]*byte, bytes int, streaming bool) {
	if streaming {
		copyStreaming(out, stride, from, bytes)
	} else {
		copyCached(out, stride, from, bytes)
	}
}
