package integer

import (
	"math/bits"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

// A narrowed patch keeps the 128 codes around the zero point, where most activations lie, and clamps the others. Each of
// those outliers is listed, and added to the sums apart. If there are too many, a second product adds all that was clamped off.

// sparseShare is how many terms each outlier must have to itself for a list to be faster than a second product.
const sparseShare = 10

// floor is the least code that a narrowed patch keeps.
func (j *job) floor() int { return min(max(j.zero-64, 0), 128) }

// An outlierList is a worker's memory for the outliers of a band.
type outlierList struct {
	outliers []outlier // of each pixel of the result in turn
	chunks   []uint32  // where those of each chunk start, and where the last ends
	channels []uint32  // of the outliers in the patch
	pixels   []uint32  // where each pixel of the patch starts among those
}

func (p *plan) outlierCounts() (outliers, chunks, channels, pixels int) {
	const most = 1 << 16
	return min(p.bandPixels()*4*p.stepCount/sparseShare, most), p.bandPixels()/chunkPixels + 2, p.patchBytes / sparseShare, p.patchBytes/p.InChannels + 1
}

func (p *plan) outlierBytes() int {
	outliers, chunks, channels, pixels := p.outlierCounts()
	return outliers*int(unsafe.Sizeof(outlier{})) + 4*(chunks+channels+pixels)
}

func (j *job) outlierList() outlierList {
	outliers, chunks, channels, pixels := j.outlierCounts()
	at := j.memory.Add(j.outliersAt)
	words := backend.Slice[uint32](at.Add(outliers*int(unsafe.Sizeof(outlier{}))), chunks+channels+pixels)
	return outlierList{backend.Slice[outlier](at, outliers), words[:chunks], words[chunks:][:channels], words[chunks+channels:]}
}

// listOutliers narrows the patch. It reports false if the outliers are too many to list.
func (j *job) listOutliers() bool {
	size := j.patchRows() * j.rowBytes()
	patch := backend.Slice[byte](j.memory.Add(j.patchAt), op.RoundUp(size, cacheLine))
	fillWith(patch[size:], byte(j.zero))
	low, marks := j.memory.Add(j.lowAt).Host(), j.memory.Add(j.marksAt)
	args := splitting{x: unsafe.Pointer(&patch[0]), low: low, high: low, marks: marks.Host(), vectors: len(patch) / 32, floor: uint64(j.floor()) * 0x01010101}
	j.kernels.split(args)
	list := j.outlierList()
	if j.findOutliers(&list, backend.Slice[uint64](marks, len(patch)/64), size/j.InChannels) && j.spreadOutliers(&list, patch) {
		return true
	}
	args.high = j.memory.Add(j.highAt).Host()
	j.kernels.split(args)
	return false
}

// findOutliers sorts the marked bytes of the patch by pixel. It reports false if they are too many.
func (j *job) findOutliers(list *outlierList, marks []uint64, pixels int) bool {
	count, pixel, end := 0, 0, 0
	for i, word := range marks {
		if count+bits.OnesCount64(word) > len(list.channels) {
			return false
		}
		for ; word != 0; word &= word - 1 {
			at := 64*i + bits.TrailingZeros64(word)
			for ; end <= at; pixel, end = pixel+1, end+j.InChannels {
				list.pixels[pixel] = uint32(count)
			}
			list.channels[count] = uint32(at - end + j.InChannels)
			count++
		}
	}
	for ; pixel <= pixels; pixel++ {
		list.pixels[pixel] = uint32(count)
	}
	return count*j.Taps()/j.Stride[0]/j.Stride[1] <= len(list.outliers)
}

// spreadOutliers lists each outlier of the patch for every window that reads it.
func (j *job) spreadOutliers(list *outlierList, patch []byte) bool {
	count, floor, pitch, channels := 0, j.floor(), uint32(4*j.width), uint32(j.InChannels)
	lastChunk := j.chunks() - 1
	for i, place := range j.places[:j.pixels] {
		chunk := min(i/chunkPixels, lastChunk)
		if i == chunk*chunkPixels {
			list.chunks[chunk] = uint32(count)
		}
		window, sums := place/channels, uint32((i-chunk*chunkPixels)*sumPitch)
		for tap, offset := range j.tapPixels {
			pixel := window + offset
			found := list.channels[list.pixels[pixel]:list.pixels[pixel+1]]
			if count+len(found) > len(list.outliers) {
				return false
			}
			for _, channel := range found {
				term, x := uint32(j.tapTerms[tap])+channel, int(patch[pixel*channels+channel])-floor
				list.outliers[count] = outlier{sums, term / 4 * pitch, 1 << (term % 4 * 8), uint32(uint16(x-min(max(x, 0), 127))) * 0x10001}
				count++
			}
		}
	}
	list.chunks[lastChunk+1] = uint32(count)
	return true
}

func (j *job) restoreOutliers(chunk int) {
	list := j.outlierList()
	if found := list.outliers[list.chunks[chunk]:list.chunks[chunk+1]]; len(found) > 0 {
		_, channels := j.channels()
		j.kernels.restore(restoring{&found[0], len(found), j.tile(j.packed, j.firstTile).weightsAt().Host(), &j.eights[0], op.RoundUp(channels, 8), &j.sums[0][0]})
	}
}
