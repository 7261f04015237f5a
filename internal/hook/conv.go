package hook

// A Conv is what the options of a two-dimensional convolution layer say.
type Conv struct {
	Stride   [2]int `json:"stride"`
	Dilation [2]int `json:"dilation"`
	Padding  [4]int `json:"padding"` // top, left, bottom, right
	Groups   int    `json:"groups"`
	ReLU     bool   `json:"relu"`
}

// ReadConv reads a []tenon.Option. It fails as the operator of that name if
// there is an option, or an activation, that a Conv cannot hold.
var ReadConv func(scope any, name string, options any) Conv
