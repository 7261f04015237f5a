package tenon_test

import (
	"maps"
	"slices"
)

// These are the twins of the cases in testdata/golden_spatial.py.
func init() {
	maps.Copy(operators, map[string]func(s *scope, x ...*tensor) *tensor{
		"split": func(s *scope, x ...*tensor) *tensor {
			parts := s.Split(x[0], 1, 2, 1, 2)
			return s.Mul(parts[0], parts[2])
		},
		"split evenly": func(s *scope, x ...*tensor) *tensor {
			parts := s.Split(x[0], -1, 2)
			slices.Reverse(parts)
			return s.Concat(parts, 1)
		},
		"stack":         func(s *scope, x ...*tensor) *tensor { return s.Stack([]*tensor{x[0], x[1], x[0]}, -2) },
		"squeeze clone": func(s *scope, x ...*tensor) *tensor { return s.Clone(s.Squeeze(x[0], 0, 1, -1)) },
		"flip":          func(s *scope, x ...*tensor) *tensor { return s.Mul(s.Flip(x[0], 0, -1), s.Flip(x[0], 1)) },
	})
}
