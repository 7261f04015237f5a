package npy_test

import (
	"bytes"
	"fmt"
	"log"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/npy"
)

func Example() {
	var file bytes.Buffer // Save and Load take a path.
	if err := npy.Write(&file, tenon.NewArray([]int16{1, 2, 3, 4, 5, 6}, 2, 3)); err != nil {
		log.Fatal(err)
	}
	a, err := npy.Read(&file)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(a, tenon.Values[float64](a))
	// Output: int16[2 3] [1 2 3 4 5 6]
}
