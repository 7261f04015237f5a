package conv

import (
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

// An extent counts or indexes images, rows and columns.
type extent [3]int

func (e extent) points() int { return e[0] * e[1] * e[2] }

// A tiling cuts a grid into tiles of whole images, of whole rows, or of part of
// a row. The points of a tile that the grid cuts short are therefore the first
// points of a full one, and one table serves all tiles.
type tiling struct {
	grid, tile extent
	counts     extent
}

// A tile is a box of the grid.
type tile struct{ origin, size extent }

// newTiling returns the tiling with the fewest tiles of at most most points.
func newTiling(grid extent, most int) tiling {
	t := tiling{grid: grid}
	for axis := 2; axis >= 0; axis-- {
		t.tile[axis] = evenPart(grid[axis], most)
		t.counts[axis] = op.CeilDiv(grid[axis], t.tile[axis])
		most /= grid[axis]
	}
	return t
}

func (t *tiling) tiles() int { return t.counts.points() }

func (t *tiling) at(index int) (found tile) {
	for axis := 2; axis >= 0; axis-- {
		found.origin[axis] = index % t.counts[axis] * t.tile[axis]
		found.size[axis] = min(t.tile[axis], t.grid[axis]-found.origin[axis])
		index /= t.counts[axis]
	}
	return found
}

// offsets lists where the points of a box lie, given the step along each axis.
func offsets(size, steps extent) []int {
	table := make([]int, 0, size.points())
	for image := range size[0] {
		for row := range size[1] {
			for col := range size[2] {
				table = append(table, image*steps[0]+row*steps[1]+col*steps[2])
			}
		}
	}
	return table
}

func (e extent) dot(steps extent) int { return e[0]*steps[0] + e[1]*steps[1] + e[2]*steps[2] }

// steps returns the distances between images, rows and pixels.
func (im *images) steps(elementSize int) extent {
	pixel := im.channels * elementSize
	return extent{im.size[0] * im.size[1] * pixel, im.size[1] * pixel, pixel}
}

// A schedule shares out tiles and panels: a task is one tile with a run of panels.
type schedule struct {
	tiling
	parts, panelsPerPart int
}

// A costModel gives the overheads of a task, where one point of one panel costs 1.
type costModel struct {
	perPanel float64 // bringing a panel's filter into the cache
	perPoint float64 // preparing a point's source
	perSeam  float64 // passing a point's cache lines between the cores that write its parts
}

// newSchedule returns the quickest schedule whose tiles have at most most points.
func (p *problem) newSchedule(grid extent, most int, model costModel) (best schedule) {
	var least float64
	model.perPoint *= 1 + 3*host.Crowding(p.threads) // Another core has probably written the source.
	for limit := max(min(most, grid.points()), 1); limit >= 1; limit = min(limit-1, limit*7/8) {
		t := newTiling(grid, limit)
		points := float64(t.tile.points())
		for parts := 1; parts <= min(len(p.panels), 2*p.threads); parts++ {
			s := schedule{tiling: t, panelsPerPart: op.CeilDiv(len(p.panels), parts)}
			s.parts = op.CeilDiv(len(p.panels), s.panelsPerPart)
			task := (points+model.perPanel)*float64(s.panelsPerPart) + points*model.perPoint
			if s.parts > 1 {
				task += points * model.perSeam
			}
			if cost := host.Rounds(s.tasks(), p.threads) * task; least == 0 || cost < least {
				best, least = s, cost
			}
		}
	}
	return best
}

func (s *schedule) tasks() int { return s.tiles() * s.parts }

// task returns a task's tile and its run of panels. Adjacent tasks, which tend
// to go to the same worker, share their panels.
func (s *schedule) task(index, panels int) (t tile, first, end int) {
	first = index / s.tiles() * s.panelsPerPart
	return s.at(index % s.tiles()), first, min(first+s.panelsPerPart, panels)
}
