package op

import "testing"

func TestDivisorCountsTheTaps(t *testing.T) {
	for i := range 4 * 3 * 3 * 5 * 3 * 2 {
		next := func(choices int) (digit int) {
			digit, i = i%choices, i/choices
			return digit
		}
		d := Pool{Window: Window{In: [2]int{5}, Size: [2]int{1 + next(4)}, Stride: [2]int{1 + next(3)}, Dilation: [2]int{1 + next(3)}}}
		d.Pad[0], d.PadAfter[0], d.CountPad = next(5), next(3), next(2) == 1
		for out := range 10 {
			want := 0
			for tap := range d.Size[0] {
				if at, inside := d.Source(0, out, tap); inside || d.CountPad && at < d.In[0]+d.PadAfter[0] {
					want++
				}
			}
			if got := d.Divisor(0, out); got != want {
				t.Fatalf("%+v, output %d: got %d, want %d", d.Window, out, got, want)
			}
		}
	}
}
