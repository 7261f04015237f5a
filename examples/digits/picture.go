package main

import (
	"bytes"
	"image"
	"image/color"
	"image/draw"
	"image/png"
	"os"
)

// glyphs draws each digit in 3×5 dots: an octal digit for each row.
var glyphs = [10]int{0o75557, 0o26227, 0o71747, 0o71717, 0o55711, 0o74717, 0o74757, 0o71111, 0o75757, 0o75717}

// writePicture draws the first held-out digits, each beside its guess: green if right, and red if wrong.
func writePicture(path string, data digits, guesses []int) error {
	const columns, rows, size, dot, gap = 12, 10, 56, 4, 8
	const width, height = size + 4*dot + 2*gap, size + gap
	picture := image.NewRGBA(image.Rect(0, 0, columns*width+gap, rows*height+gap))
	paint := func(x, y, w, h int, c color.Color) {
		draw.Draw(picture, image.Rect(x, y, x+w, y+h), image.NewUniform(c), image.Point{}, draw.Src)
	}
	paint(0, 0, picture.Rect.Dx(), picture.Rect.Dy(), color.White)
	for i, guess := range guesses[:min(len(guesses), columns*rows)] {
		left, top := gap+i%columns*width, gap+i/columns*height
		for at := range size * size {
			x, y := at%size, at/size
			ink := data.pixels[(i*data.side+y*data.side/size)*data.side+x*data.side/size]
			picture.Set(left+x, top+y, color.Gray{Y: uint8(235 * (1 - ink))})
		}
		ink := color.RGBA{G: 140, A: 255}
		if guess != data.labels[i] {
			ink = color.RGBA{R: 220, A: 255}
		}
		for at := range 15 {
			if glyphs[guess]>>(14-at)&1 != 0 {
				paint(left+size+dot+at%3*dot, top+at/3*dot, dot, dot, ink)
			}
		}
	}
	var file bytes.Buffer
	if err := png.Encode(&file, picture); err != nil {
		return err
	}
	return os.WriteFile(path, file.Bytes(), 0o666)
}
