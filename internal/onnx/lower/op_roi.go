package lower

import (
	"math"

	"github.com/tenon/tenon"
)

func init() {
	define("RoiAlign", roiAlign)
	markOnHost("for its regions", "RoiAlign")
}

const mostRoiSamples = 1 << 12 // along an axis of a bin

// roiAlign gathers the four neighbours of each sample in a region. A bin is the average of its
// samples, or the largest of its weighted neighbours. As in torchvision, the regions get no gradient.
func roiAlign(c *call) *tensor {
	x, rois := c.x(0), c.input(1).shape
	if x.Dim(2)*x.Dim(3) == 0 || rois[1] != 4 || c.input(2).len() != rois[0] {
		c.fail("regions of the shape %v do not fit an input of %v", rois, x.Shape())
	}
	images, channels, height, width := x.Dim(0), x.Dim(1), x.Dim(2), x.Dim(3)
	binRows, binColumns, largest := c.integer("output_height"), c.integer("output_width"), c.choice("mode", "avg", "max") == "max"
	if rois[0] == 0 || channels == 0 {
		return c.Zeros(x.Type(), rois[0], channels, binRows, binColumns)
	}
	c.checkRoom(x.Type(), rois[0], channels, binRows, binColumns)
	corners := tenon.Values[float64](c.read(computed(c.Detach(c.x(1)))))
	pixels, pooled := c.Contiguous(c.Reshape(c.Permute(x, 0, 2, 3, 1), images*height*width, channels)), make([]*tensor, rois[0])
	for i, image := range c.ints(2) {
		if image < 0 || image >= images {
			c.fail("there is no image %d among %d", image, images)
		}
		c.nested(func(c *call) {
			rows, rowWeights := c.roiTaps(corners[4*i+1], corners[4*i+3], binRows, height)
			columns, columnWeights := c.roiTaps(corners[4*i], corners[4*i+2], binColumns, width)
			if rows.Len() == 0 || columns.Len() == 0 {
				pooled[i] = c.Return(c.Zeros(x.Type(), binRows, binColumns, channels))
				return
			}
			c.checkRoom(summedAs(x.Type()), rows.Len(), columns.Len(), channels)
			// The axes are the bin's row and column, and then the tap's.
			down := func(t *tensor) *tensor { return c.Reshape(t, binRows, 1, -1, 1) }
			across := func(t *tensor) *tensor { return c.Reshape(t, binColumns, 1, -1) }
			taps := c.Gather(pixels, c.eval("int64((top + row) * width + column)", image*height, down(rows), width, across(columns)), 0)
			weighted := c.Mul(c.widened(taps), c.Unsqueeze(c.Mul(down(rowWeights), across(columnWeights)), 4))
			if largest {
				pooled[i] = c.Return(c.as(c.Max(weighted, 2, 3), x.Type()))
			} else {
				pooled[i] = c.Return(c.as(c.Scale(c.Mean(weighted, 2, 3), 4), x.Type()))
			}
		})
	}
	return c.Permute(c.Stack(pooled, 0), 0, 3, 1, 2)
}

// roiTaps lists, bin by bin, the two positions around each sample along one axis of a region, and their weights.
func (c *call) roiTaps(from, to float64, bins, length int) (positions, weights *tensor) {
	scale, samples := c.float("spatial_scale"), c.integer("sampling_ratio")
	start, extent := from*scale, (to-from)*scale
	if c.opset >= 16 && c.choice("coordinate_transformation_mode", "half_pixel", "output_half_pixel") == "half_pixel" {
		start -= 0.5
	} else {
		extent = max(extent, 1)
	}
	step := extent / float64(bins)
	if samples <= 0 {
		samples = sizeFrom(math.Ceil(float64(float32(step))))
	}
	if math.IsNaN(extent) || samples > mostRoiSamples {
		c.fail("a region from %v to %v needs more than the limit of %d samples along a side of a bin", from, to, mostRoiSamples)
	}
	checkList[float64](c, sizeTimes(bins, 2*samples))
	places, shares := make([]int, 2*bins*samples), make([]float64, 2*bins*samples)
	for i := range bins * samples {
		// A sample that lies further out than this keeps the weights 0.
		if at := start + (float64(i/samples)+(float64(i%samples)+0.5)/float64(samples))*step; at >= -1 && at <= float64(length) {
			low, fraction := math.Modf(min(max(at, 0), float64(length-1)))
			places[2*i], places[2*i+1] = int(low), min(int(low)+1, length-1)
			shares[2*i], shares[2*i+1] = 1-fraction, fraction
		}
	}
	return listed(c, places), c.as(listed(c, shares), summedAs(c.input(0).dtype))
}
