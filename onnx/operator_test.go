package onnx_test

import (
	"fmt"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/onnx"
)

func TestAttributesOfAUsersOperator(t *testing.T) {
	stated := attributes{
		"int": -3, "float": 0.5, "text": "word", "ints": []int{1, 2}, "floats": []float64{0.25, 4}, "texts": []string{"a", "b"}, "array": floatsOf(7, 8),
	}
	for want, stated := range map[string]attributes{
		"true|-3|0.5|word|[]int{1, 2}|[]float64{0.25, 4}|[]string{\"a\", \"b\"}|[7 8]": stated,
		"false|9|1.5|none|[]int(nil)|[]float64(nil)|[]string(nil)|[]":                  nil,
	} {
		calls := 0
		read := func(s *tenon.Scope, a onnx.Attributes, inputs []*tenon.Tensor) []*tenon.Tensor {
			calls++
			var array []float32
			if a.Array("array").Type != 0 {
				array = tenon.Values[float32](a.Array("array"))
			}
			got := fmt.Sprintf("%v|%v|%v|%v|%#v|%#v|%#v|%v",
				a.Has("int"), a.Int("int", 9), a.Float("float", 1.5), a.Text("text", "none"), a.Ints("ints"), a.Floats("floats"), a.Texts("texts"), array)
			if got != want {
				t.Errorf("call %d: got %s, want %s", calls, got, want)
			}
			// The lists are copies, so the next call must not see this.
			clear(a.Ints("ints"))
			clear(a.Floats("floats"))
			clear(a.Texts("texts"))
			return []*tenon.Tensor{s.Neg(inputs[0])}
		}
		data, inputs := nodeCase{op: "mine.Read", attributes: stated, inputs: []any{floatsOf(1)}}.model(17, false)
		gives(t, parse(t, devicetest.Open(t, "cpu"), data, onnx.WithOperator("mine", "Read", read)), inputs, "float32[1] [-1]")
		if calls < 2 {
			t.Errorf("the operator was called %d times, want a direct run and a recording", calls)
		}
	}
}
