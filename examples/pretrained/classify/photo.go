package main

import (
	"fmt"
	"image"
	_ "image/gif"
	_ "image/jpeg"
	_ "image/png"

	"github.com/disintegration/imaging"
	_ "golang.org/x/image/webp"
)

// The network was trained on the middle of a photo, at this size and with these statistics.
const side, middle = 224, 0.95

var mean, deviation = [3]float32{0.485, 0.456, 0.406}, [3]float32{0.229, 0.224, 0.225}

// readPhoto returns [side, side, 3] values. It turns the photo as its EXIF tag says.
func readPhoto(path string) (pixels []float32, err error) {
	photo, err := imaging.Open(path, imaging.AutoOrientation(true))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	size := photo.Bounds().Size()
	kept := max(int(middle*float64(min(size.X, size.Y))), 1)
	small := imaging.Resize(imaging.CropCenter(photo, kept, kept), side, side, imaging.CatmullRom)
	for i, v := range imaging.Overlay(imaging.New(side, side, image.White), small, image.Point{}, 1).Pix {
		if channel := i % 4; channel < 3 {
			pixels = append(pixels, (float32(v)/255-mean[channel])/deviation[channel])
		}
	}
	return pixels, nil
}
