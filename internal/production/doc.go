// Package production has no code. Its tests hold tenon, through the public API
// and on every device, to what a server relies on: see docs/serving.md.
package production
