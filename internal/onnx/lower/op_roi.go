package lower

import (
	"fmt"
	"math"

	"github.com/tenon/tenon"
)

func init() {
	define("RoiAlign", roiAlign)
	markOnHost("always", "RoiAlign")
}

// neighbours returns the two positions around a sample and their weights, which are 0 if it lies too far out.
func neighbours(at float64, length int) (positions [2]int, weights [2]float64) {
	if !(at >= -1 && at <= float64(length)) {
		return positions, weights
	}
	at = min(max(at, 0), float64(length-1))
	low := int(at)
	return [2]int{low, min(low+1, length-1)}, [2]float64{1 - at + float64(low), at - float64(low)}
}

// A roiPooling averages samples in each bin of a region, or takes the largest of their weighted neighbours.
type roiPooling struct {
	images, height, width, channels int
	bins                            [2]int
	scale, shift                    float64
	samples                         int
	largest                         bool
}

const mostRoiSamples = 1 << 12 // along an axis of a bin

func roiAlign(c *call) *tensor {
	x, rois := c.x(0), c.input(1).shape
	if x.Dim(2)*x.Dim(3) == 0 || rois[1] != 4 || c.input(2).len() != rois[0] {
		c.fail("regions of the shape %v do not fit an input of %v", rois, x.Shape())
	}
	p := roiPooling{
		x.Dim(0), x.Dim(2), x.Dim(3), x.Dim(1), [2]int{c.integer("output_height"), c.integer("output_width")},
		c.float("spatial_scale"), 0, c.integer("sampling_ratio"), c.choice("mode", "avg", "max") == "max",
	}
	if c.opset >= 16 && c.choice("coordinate_transformation_mode", "half_pixel", "output_half_pixel") == "half_pixel" {
		p.shift = 0.5
	}
	if rois[0] == 0 || p.channels == 0 {
		return c.Zeros(x.Type(), rois[0], p.channels, p.bins[0], p.bins[1])
	}
	y := c.loop(tenon.Float64, []int{rois[0], p.bins[0], p.bins[1], p.channels}, func(in []tenon.Buffer, out tenon.Buffer) error {
		pixels, corners, y := tenon.Elements[float64](in[0]), tenon.Elements[float64](in[1]), tenon.Elements[float64](out)
		for i, image := range tenon.Elements[int64](in[2]) {
			if image < 0 || int(image) >= p.images {
				return fmt.Errorf("there is no image %d among %d", image, p.images)
			}
			if err := p.pool(y[i*product(p.bins[:])*p.channels:], pixels[int(image)*p.height*p.width*p.channels:], corners[4*i:]); err != nil {
				return err
			}
		}
		return nil
	}, c.as(c.Permute(x, 0, 2, 3, 1), tenon.Float64), c.as(c.x(1), tenon.Float64), c.as(c.x(2), tenon.Int64))
	return c.Permute(c.as(y, x.Type()), 0, 3, 1, 2)
}

func (p *roiPooling) pool(y, pixels, corners []float64) error {
	var start, step [2]float64
	var samples [2]int
	for axis := range 2 {
		length := (corners[3-axis] - corners[1-axis]) * p.scale
		if p.shift == 0 {
			length = max(length, 1)
		}
		start[axis], step[axis], samples[axis] = corners[1-axis]*p.scale-p.shift, length/float64(p.bins[axis]), p.samples
		if p.samples <= 0 {
			samples[axis] = sizeFrom(math.Ceil(float64(float32(step[axis]))))
		}
		if math.IsNaN(length) || samples[axis] > mostRoiSamples {
			return fmt.Errorf("the region %v needs more than the limit of %d samples along a side of a bin", corners[:4], mostRoiSamples)
		}
	}
	count := samples[0] * samples[1]
	for bin := range product(p.bins[:]) {
		result := y[bin*p.channels:][:p.channels]
		clear(result)
		for sample := range count {
			at := func(axis, bin, sample int) float64 {
				return start[axis] + (float64(bin)+(float64(sample)+0.5)/float64(samples[axis]))*step[axis]
			}
			rows, rowWeights := neighbours(at(0, bin/p.bins[1], sample/samples[1]), p.height)
			columns, columnWeights := neighbours(at(1, bin%p.bins[1], sample%samples[1]), p.width)
			for k := range 4 {
				weight := rowWeights[k/2] * columnWeights[k%2]
				for i, v := range pixels[(rows[k/2]*p.width+columns[k%2])*p.channels:][:p.channels] {
					if !p.largest {
						result[i] += weight / float64(count) * v
					} else if sample+k == 0 || weight*v > result[i] {
						result[i] = weight * v
					}
				}
			}
		}
	}
	return nil
}
