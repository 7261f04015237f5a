package ref

import "github.com/tenon/tenon/internal/op"

func init() { defineTotal(scan) }

func scan(d op.Scan, args [][]float64, _ []float64) {
	for line := range d.Outer * d.Inner {
		total := 0.0
		if d.Product {
			total = 1
		}
		for i := range d.Length {
			if d.Reverse {
				i = d.Length - 1 - i
			}
			at, before := (line/d.Inner*d.Length+i)*d.Inner+line%d.Inner, total
			if d.Product {
				total *= args[op.ScanX][at]
			} else {
				total += args[op.ScanX][at]
			}
			if args[op.ScanY][at] = total; d.Exclusive {
				args[op.ScanY][at] = before
			}
		}
	}
}
