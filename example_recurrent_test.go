package tenon_test

import (
	"fmt"

	"github.com/tenon/tenon"
)

func ExampleScope_LSTM() {
	_ = onCPU(func(s *tenon.Scope) {
		const steps, batch, in, units = 5, 2, 3, 8
		state := s.RandomState(1)
		y, hidden, _ := s.LSTM(s.Normal(state, steps, batch, in), tenon.Recurrence{
			InputWeight: s.Normal(state, 4*units, in),
			StateWeight: s.Normal(state, 4*units, units),
			Lengths:     tenon.FromSlice(s, []int{5, 3}),
		})
		fmt.Println(y.Shape(), hidden.Shape())
	})
	// Output: [5 2 8] [2 8]
}
