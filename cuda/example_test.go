package cuda_test

import (
	"context"
	"fmt"
	"log"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/cuda"
)

// This needs a GPU, where it prints [2.5 5 7.5].
func Example() {
	dev, err := tenon.Open("cuda")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = dev.Close() }()

	scale, err := cuda.Compile(dev, `
__global__ void scale(const float* x, float* y, int n, float factor) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = factor * x[i];
}`, "scale")
	if err != nil {
		log.Fatal(err)
	}
	err = dev.Do(context.Background(), func(s *tenon.Scope) error {
		x, y := tenon.FromSlice(s, []float32{1, 2, 3}), s.Empty(tenon.Float32, 3)
		scale.Launch(s, cuda.Cover(x.Len()), x, y, x.Len(), 2.5)
		fmt.Println(tenon.ToSlice[float32](s, y))
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
}
