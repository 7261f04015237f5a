package main

import (
	"bytes"
	"compress/gzip"
	_ "embed"
	"encoding/csv"
	"strconv"

	"github.com/tenon/tenon"
)

// The test part of "Optical Recognition of Handwritten Digits" by E. Alpaydin,
// from the UCI Machine Learning Repository, as scikit-learn ships it: 1,797 rows
// of 64 pixels from 0 to 16 and a label.
//
//go:embed digits.csv.gz
var opticalDigits []byte

// digits holds square images, with pixels from 0 to 1.
type digits struct {
	side   int
	pixels []float32
	labels []int
}

func (d digits) images(s *tenon.Scope) *tenon.Tensor {
	return tenon.FromSlice(s, d.pixels, -1, 1, d.side, d.side)
}

func (d digits) first(n int) digits {
	n = min(n, len(d.labels))
	return digits{d.side, d.pixels[:n*d.side*d.side], d.labels[:n]}
}

func (d digits) accuracy(guesses []int) float64 {
	right := 0
	for i, label := range d.labels {
		if guesses[i] == label {
			right++
		}
	}
	return float64(right) / float64(len(d.labels))
}

func loadDigits(mnistFolder string) (training, heldOut digits, err error) {
	if mnistFolder != "" {
		return loadMNIST(mnistFolder)
	}
	text, err := gzip.NewReader(bytes.NewReader(opticalDigits))
	if err != nil {
		return training, heldOut, err
	}
	rows, err := csv.NewReader(text).ReadAll()
	training.side, heldOut.side = 8, 8
	for i, row := range rows {
		part := &training
		if i%5 == 0 {
			part = &heldOut
		}
		for j, field := range row {
			v, err := strconv.Atoi(field)
			if err != nil {
				return training, heldOut, err
			}
			if j < 64 {
				part.pixels = append(part.pixels, float32(v)/16)
			} else {
				part.labels = append(part.labels, v)
			}
		}
	}
	return training, heldOut, err
}
