package onnx_test

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/devicetest"
)

// awkwardIntegers returns the ends of an integer type, numbers beside powers of two, and random ones of every length.
func awkwardIntegers[T int8 | int32 | uint32 | int64 | uint64](random *rand.Rand) (numbers []T) {
	for _, bit := range []int{0, 1, 2, 7, 24, 31, 32, 52, 53, 54, 62, 63} {
		for _, n := range []uint64{1<<bit - 1, 1 << bit, 1<<bit + 1, random.Uint64() >> bit, random.Uint64() >> (63 - bit)} {
			numbers = append(numbers, T(n), T(-n))
		}
	}
	return numbers
}

func checkDivision[T int8 | int32 | uint32 | int64 | uint64](t *testing.T, dev *tenon.Device) {
	random := rand.New(rand.NewPCG(1, 2))
	divisors := slices.DeleteFunc(awkwardIntegers[T](random), func(n T) bool { return n == 0 })
	dividends := awkwardIntegers[T](random)
	for _, b := range divisors {
		dividends = append(dividends, b*T(random.Uint64()>>random.IntN(64)), b*3-1)
	}
	a, b := tenon.NewArray(dividends, len(dividends), 1), tenon.NewArray(divisors)
	for _, stored := range []bool{true, false} {
		var g graph
		inputs, divisor := arrays{g.Input("a", a.Type, a.Shape...): a}, g.Constant(b)
		if !stored {
			divisor, inputs["b"] = g.Input("b", b.Type, b.Shape...), b
		}
		g.Output("quotient", g.Op("Div", nil, "a", divisor), a.Type, -1, -1)
		g.Output("truncated", g.Op("Mod", attributes{"fmod": 1}, "a", divisor), a.Type, -1, -1)
		g.Output("floored", g.Op("Mod", nil, "a", divisor), a.Type, -1, -1)
		outputs := must(parse(t, dev, g.Model(17)).Run(t.Context(), inputs))(t)
		quotients, truncated, floored := tenon.Values[T](outputs["quotient"]), tenon.Values[T](outputs["truncated"]), tenon.Values[T](outputs["floored"])
		for i := range len(dividends) * len(divisors) {
			x, y := dividends[i/len(divisors)], divisors[i%len(divisors)]
			want := [3]T{x / y, x % y, x % y}
			if x%y != 0 && (x < 0) != (y < 0) {
				want[2] += y
			}
			if got := [3]T{quotients[i], truncated[i], floored[i]}; got != want {
				t.Fatalf("%v: %d by %d (stored: %v) gave %d, want %d", a.Type, x, y, stored, got, want)
			}
		}
	}
}

func TestIntegerDivisionIsExact(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		checkDivision[int8](t, dev)
		checkDivision[int32](t, dev)
		checkDivision[uint32](t, dev)
		checkDivision[int64](t, dev)
		checkDivision[uint64](t, dev)
	})
}

func TestAStoredDivisorOfZeroIsAnError(t *testing.T) {
	var g graph
	g.Output("y", g.Op("Div", nil, g.Input("x", tenon.Int64, 2), g.Ints(1, 0)), tenon.Int64, 2)
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		if _, err := parse(t, dev, g.Model(17)).Run(t.Context(), arrays{"x": intsOf(1, 2)}); err == nil || !strings.Contains(err.Error(), "divided by zero") {
			t.Errorf("got %v", err)
		}
	})
}
