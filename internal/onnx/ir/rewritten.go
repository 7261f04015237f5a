package ir

import (
	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/onnx/file"
)

// This file has what the passes add to a graph, and what package lower must therefore be able to run.

// The operators that only passes make.
const (
	GuardedSoftmax = "Softmax+IsNaN+Where" // a Softmax whose NaNs are replaced by zeros
	ToHalf         = "ToHalf"              // casts float32 to float16 or bfloat16, and hands any other type on
	ToFloat32      = "ToFloat32"           // undoes ToHalf
	CheckMask      = "CheckMask"           // hands an attention mask on, and notes whether it hides a whole row
)

// Rotation is a written-out rotary embedding, with Concat's attribute "axis". Its inputs are first, second, cos, sin and perhaps x.
// With x it gives x·cos + Concat(−second, first)·sin, and without it Concat(first·cos − second·sin, second·cos + first·sin).
const Rotation = "Rotation"

// Rotations is two Rotation nodes with the same tables. Its inputs are two sets of heads, cos, sin, and a value whose columns from the
// attribute "start" to "middle", and from there to "stop", were reshaped and transposed into those heads. The halves of a head
// are its features up to "half", and from there to "end". "whole" is 1 for the form of Rotation that has x.
const Rotations = "Rotations"

// GatedProduct is a MatMul with the option [tenon.Gated]. Its attribute "activation" is a [tenon.Activation].
const GatedProduct = "GatedProduct"

// SqueezeExcite is a squeeze-and-excitation block. Its inputs are x, and the filter and the bias, which may be absent, of each of two 1×1
// convolutions. Its attribute "activation" is a [tenon.Activation], and "alpha" and "beta" are a HardSigmoid's, or 0 for a Sigmoid.
const SqueezeExcite = "SqueezeExcite"

// A Variant selects one of several ways to compute an operator.
type Variant int

// The variants that passes select.
const (
	Usual Variant = iota
	// Rounded is for an Add, Sum, Mul or Div that must not be fused into the product before it.
	Rounded
	// Scores is for a MatMul, Mul, Div or Add on the way from a product to a softmax. They may become attention.
	Scores
	// WrittenOut is for a Gelu, Swish or HardSwish that the model spells with other operators, and that must round as those do.
	// A Gelu's inputs are x and the three constants, in the order in which they are applied. Its attribute "factor"
	// multiplies x inside erf, and "halved" is one of the numbers below. A HardSwish has HardSigmoid's attributes.
	WrittenOut
	// Unscaled is for an RMSNormalization that has no scale.
	Unscaled
)

// A written-out Gelu is the product of x, a gate and one half. These say what is multiplied by the half.
const (
	HalvedProduct = iota
	HalvedInput
	HalvedGate
)

// A Constant is a tensor whose elements are known at load. They may lie in a mapped file: see [file.Read].
type Constant struct {
	tenon.Array
	Stored *file.Tensor // the initializer or the Constant node's tensor that it is; nil if a pass computed it
}
