package lower

import (
	"github.com/tenon/tenon"
)

// asImages makes a batch of the planes of x, [N, C, D, H, W].
func asImages(s *tenon.Scope, x *tensor) *tensor {
	return s.Permute(s.Reshape(s.Permute(x, 0, 2, 3, 4, 1), x.Dim(0)*x.Dim(2), x.Dim(3), x.Dim(4), x.Dim(1)), 0, 3, 1, 2)
}

func asVolumes(s *tenon.Scope, x *tensor, batch, depth int) *tensor {
	return s.Transpose(s.Reshape(x, batch, depth, x.Dim(1), x.Dim(2), x.Dim(3)), 1, 2)
}

func plane(s *tenon.Scope, w *tensor, depth int) *tensor {
	return s.Reshape(s.Slice(w, 2, depth, depth+1), w.Dim(0), w.Dim(1), w.Dim(3), w.Dim(4))
}

// convVolume adds up a 2-D convolution for each plane of the filter.
func (c *call) convVolume(x, w *tensor, win window, shape []int) (sum *tensor) {
	x = c.padded(x, []int{0, 0, win.before[0], 0, 0}, []int{0, 0, win.after[0], 0, 0}, nil)
	for k := range win.size[0] {
		options, first, earlier := win.axes(1, 3).options(c.groups()), k*win.dilation[0], sum
		if sum != nil {
			options = append(options, tenon.Residual(sum))
		}
		c.Nested(func(s *tenon.Scope) {
			planes := s.SliceStep(x, 2, first, first+(shape[2]-1)*win.stride[0]+1, win.stride[0])
			sum = s.Return(s.Conv2D(asImages(s, planes), plane(s, w, k), nil, options...))
		})
		earlier.Free()
	}
	return asVolumes(c.Scope, sum, shape[0], shape[2])
}

// convTransposeVolume adds up a 2-D transposed convolution for each plane of the filter. The result has the given shape, with nothing cropped.
func (c *call) convTransposeVolume(win window, shape []int) *tensor {
	images, filter, sum := asImages(c.Scope, c.x(0)), c.x(1), c.Zeros(c.x(0).Type(), shape...)
	for k := range win.size[0] {
		c.Nested(func(s *tenon.Scope) {
			first, depth := k*win.dilation[0], c.input(0).shape[2]
			planes := s.SliceStep(sum, 2, first, first+(depth-1)*win.stride[0]+1, win.stride[0])
			y := s.ConvTranspose2D(images, plane(s, filter, k), nil, win.axes(1, 3).options(c.groups())...)
			s.Copy(planes, s.Add(planes, asVolumes(s, y, shape[0], depth)))
		})
	}
	return sum
}
