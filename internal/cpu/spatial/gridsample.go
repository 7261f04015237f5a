package spatial

import (
	"math"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

func planGridSample(m *host.Machine, d op.GridSample) *backend.Plan {
	if d.Type == op.Float64 {
		return planGridOf[float64](m, d)
	}
	return planGridOf[float32](m, d)
}

// A corner is a pixel that a point reads, as an offset within a channel, and its weight.
type corner[F float] struct {
	offset int
	weight F
}

// A gridSampler works out the corners of a batch of points, and then uses them for each channel.
type gridSampler[F float] struct {
	op.GridSample
	x, y             op.Layout
	corners, batch   int
	tilesPerImage    int
	workerBytes      int
	channelsOfPixels *blender // where the channels lie together, and are many
}

// cornerBytes is room for a corner of either type.
const cornerBytes = 16

func planGridOf[F float](m *host.Machine, d op.GridSample) *backend.Plan {
	const batchCorners = 1024
	g := &gridSampler[F]{GridSample: d, x: d.Layout(d.Pixels()), y: d.Layout(d.Points), corners: d.Corners()}
	g.batch = max(batchCorners/g.corners, 1)
	g.tilesPerImage = op.CeilDiv(d.Points, g.batch)
	g.workerBytes = op.RoundUp(g.batch*g.corners*cornerBytes+max(d.Channels, g.corners)*d.Type.Size(), cacheLine)
	if d.ChannelsLast && d.Channels >= shortestBlend && d.Pass == op.GridForward {
		g.channelsOfPixels = newBlender(m.ISA, d.Type, d.Type, g.corners)
	}
	if d.Pass == op.GridInputGrad { // A tile owns some channels of an image, so that no two add to one element.
		channelsApart := d.Channels
		if d.ChannelsLast {
			channelsApart = op.CeilDiv(d.Channels*d.Type.Size(), cacheLine)
		}
		g.tilesPerImage = min(op.CeilDiv(m.Threads, d.N), channelsApart)
	}
	return tiled(d.N*g.tilesPerImage, m.Threads*g.workerBytes, [...]host.Task{g.forward, g.inputGrad, g.pointGrad}[d.Pass])
}

// images returns one image's part of X and of Y.
func (g *gridSampler[F]) images(call *backend.Call, n int) (x, y []F) {
	x, y = backend.Slice[F](call.Args[op.GridX], g.x.Len()), backend.Slice[F](call.Args[op.GridY], g.y.Len())
	return x[n*g.x.Strides[0]:], y[n*g.y.Strides[0]:]
}

// scratch returns a worker's room for the corners of a batch, and for a value for each channel or each corner.
func (g *gridSampler[F]) scratch(call *backend.Call, worker int) ([]corner[F], []F) {
	start, count := call.Workspace.Add(worker*g.workerBytes), g.batch*g.corners
	return backend.Slice[corner[F]](start, count), backend.Slice[F](start.Add(count*cornerBytes), max(g.Channels, g.corners))
}

// findCorners fills in the corners of some points of image n. If derived is an axis, it gives the weights' derivatives along that.
func (g *gridSampler[F]) findCorners(call *backend.Call, corners []corner[F], n int, points span, derived int) {
	coordinates := backend.Slice[F](call.Args[op.GridPoints], g.N*g.Points*g.Axes)[(n*g.Points+points.first)*g.Axes:]
	var taps [4]op.GridTap[F]
	for p := range points.count {
		own, known, stride := corners[p*g.corners:][:g.corners], 1, g.x.Strides[2]
		own[0] = corner[F]{0, 1}
		for i, coordinate := range coordinates[p*g.Axes:][:g.Axes] {
			size := g.In[g.Axes-1-i]
			op.GridTaps(&g.GridSample, coordinate, size, &taps)
			for t := g.Taps - 1; t >= 0; t-- {
				offset, weight := taps[t].At*stride, taps[t].Weight
				if i == derived {
					weight = taps[t].Slope
				}
				for k, c := range own[:known] {
					own[t*known+k] = corner[F]{c.offset + offset, c.weight * weight}
				}
			}
			known, stride = known*g.Taps, stride*size
		}
	}
}

func (g *gridSampler[F]) batchFrom(first int) span { return span{first, min(g.batch, g.Points-first)} }

func (g *gridSampler[F]) forward(call *backend.Call, _, worker, tile int) {
	n, points := tile/g.tilesPerImage, g.batchFrom(tile%g.tilesPerImage*g.batch)
	x, y := g.images(call, n)
	corners, spare := g.scratch(call, worker)
	g.findCorners(call, corners, n, points, -1)
	y, corners = y[points.first*g.y.Strides[2]:], corners[:points.count*g.corners]
	if g.channelsOfPixels == nil {
		for c := range g.Channels {
			sumCorners(y[c*g.y.Strides[1]:], g.y.Strides[2], x[c*g.x.Strides[1]:], corners, g.corners)
		}
		return
	}
	var sum blend
	sum.start(g.channelsOfPixels, g.Channels, pointerTo(spare, 0))
	for p := range points.count {
		own := corners[p*g.corners:][:0]
		for _, c := range own[:g.corners] {
			if c.weight != 0 {
				own = append(own, c)
			}
		}
		sum.begin(pointerTo(y, p*g.Channels), len(own))
		for i := range own {
			sum.add(pointerTo(x, own[i].offset), unsafe.Pointer(&own[i].weight))
		}
	}
}

func sumCorners[F float](y []F, stride int, x []F, corners []corner[F], each int) {
	for at := 0; len(corners) > 0; at, corners = at+stride, corners[each:] {
		var sum F
		if each == 4 { // Most sums are of this kind. A NaN may come from a corner of weight 0, and needs the loop.
			c := (*[4]corner[F])(corners)
			sum = c[0].weight*x[c[0].offset] + c[1].weight*x[c[1].offset] + (c[2].weight*x[c[2].offset] + c[3].weight*x[c[3].offset])
		}
		if each != 4 || math.IsNaN(float64(sum)) {
			sum = 0
			for _, c := range corners[:each] {
				if c.weight != 0 {
					sum += c.weight * x[c.offset]
				}
			}
		}
		y[at] = sum
	}
}

func (g *gridSampler[F]) inputGrad(call *backend.Call, _, worker, tile int) {
	n, part := tile/g.tilesPerImage, tile%g.tilesPerImage
	first, end := part*g.Channels/g.tilesPerImage, (part+1)*g.Channels/g.tilesPerImage
	dx, dy := g.images(call, n)
	corners, _ := g.scratch(call, worker)
	if g.ChannelsLast {
		for pixel := range g.x.Shape[2] {
			clear(dx[pixel*g.Channels:][first:end])
		}
	} else {
		clear(dx[first*g.x.Shape[2] : end*g.x.Shape[2]])
	}
	for start := 0; start < g.Points; start += g.batch {
		points := g.batchFrom(start)
		g.findCorners(call, corners, n, points, -1)
		for channel := first; channel < end; channel++ {
			to, from := dx[channel*g.x.Strides[1]:], dy[channel*g.y.Strides[1]+start*g.y.Strides[2]:]
			for p := range points.count {
				value := from[p*g.y.Strides[2]]
				for _, c := range corners[p*g.corners:][:g.corners] {
					if c.weight != 0 {
						to[c.offset] += c.weight * value
					}
				}
			}
		}
	}
}

func (g *gridSampler[F]) pointGrad(call *backend.Call, _, worker, tile int) {
	n, points := tile/g.tilesPerImage, g.batchFrom(tile%g.tilesPerImage*g.batch)
	x, dy := g.images(call, n)
	corners, dots := g.scratch(call, worker)
	grad := backend.Slice[F](call.Args[op.GridPointsGrad], g.N*g.Points*g.Axes)[n*g.Points*g.Axes:]
	for p := points.first; p < points.first+points.count; p++ {
		for axis := range g.Axes {
			g.findCorners(call, corners, n, span{p, 1}, axis)
			var sum F
			for k, c := range corners[:g.corners] {
				if axis == 0 { // The corners' pixels are the same for every axis.
					dots[k] = dot(x[c.offset:], g.x.Strides[1], dy[p*g.y.Strides[2]:], g.y.Strides[1], g.Channels)
				}
				if c.weight != 0 {
					sum += c.weight * dots[k]
				}
			}
			grad[p*g.Axes+axis] = sum
		}
	}
}

func dot[F float](a []F, aStride int, b []F, bStride, n int) (sum F) {
	for i := range n {
		sum += a[i*aStride] * b[i*bStride]
	}
	return sum
}
