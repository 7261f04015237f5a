package gpu

import "github.com/tenon/tenon/internal/op"

func init() { register(algorithm("tiles", planScan)) }

// These match scan.cu.
const (
	scanThreadBits = 8
	scanItems      = 8
	scanTotalBytes = 16 // of the largest Total
)

// A scanSweep mirrors scan.cu's Sweep.
type scanSweep struct {
	strips, splits                          extent
	outer, length, inner, splitLength       int
	widthBits, laneBits, exclusive, reverse int32
}

// newScanSweep gives each strip of columns a group of threads. A group has more lanes down the
// axis, and then the axis is split among groups, until there are as many threads as wanted.
func newScanSweep(d *op.Scan, wantedThreads int, maySplit bool) scanSweep {
	const warpBits, leastTiles = 5, 4 // A shorter axis does not repay the two launches that splitting adds.
	widthBits := min(ceilLog2(d.Inner), warpBits)
	strips := op.CeilDiv(d.Inner, 1<<widthBits)
	threads := d.Outer * strips << widthBits
	laneBits := max(ceilLog2(op.CeilDiv(wantedThreads, threads)), warpBits-widthBits)
	laneBits = min(laneBits, scanThreadBits-widthBits, ceilLog2(op.CeilDiv(d.Length, scanItems)))
	tile, splits := scanItems<<laneBits, 1
	if maySplit && d.Length > leastTiles*tile {
		splits = max(wantedThreads/(threads<<laneBits), 1)
	}
	splitLength := op.RoundUp(op.CeilDiv(d.Length, splits), tile)
	return scanSweep{
		strips: newExtent(strips), splits: newExtent(op.CeilDiv(d.Length, splitLength)),
		outer: d.Outer, length: d.Length, inner: d.Inner, splitLength: splitLength,
		widthBits: int32(widthBits), laneBits: int32(laneBits), exclusive: cFlag(d.Exclusive), reverse: cFlag(d.Reverse),
	}
}

func (s *scanSweep) grid() grid {
	return blocksOf(1<<scanThreadBits, s.outer*s.splits.size*s.strips.size<<(s.widthBits+s.laneBits))
}

func planScan(b *builder, d op.Scan) error {
	if d.Type == op.Uint64 {
		d.Type = op.Int64 // Both give the same bits.
	}
	named := func(name string) kernel { return kernel{"scan.cu", name, defines{"T": d.Type, "PRODUCT": d.Product}} }
	wantedThreads := 2048 * b.Multiprocessors
	sweep, starts := newScanSweep(&d, wantedThreads, true), ref{}
	if splits := sweep.splits.size; splits > 1 {
		starts = b.scratch(d.Outer * splits * d.Inner * scanTotalBytes)
		b.launch(named("scan_totals"), sweep.grid(), operand(op.ScanX), starts, sweep)
		across := newScanSweep(&op.Scan{Outer: d.Outer, Length: splits, Inner: d.Inner, Exclusive: true}, wantedThreads, false)
		b.launch(named("scan_starts"), across.grid(), starts, across)
	}
	b.launch(named("scan"), sweep.grid(), operand(op.ScanX), operand(op.ScanY), starts, sweep)
	return nil
}
