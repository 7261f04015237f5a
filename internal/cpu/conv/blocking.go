package conv

// A blocking holds the sizes into which work is cut. They decide speed alone.
type blocking struct {
	// In vector multiplications.
	inlineWork int // below which threads cost more than they save
	callWork   int // in one call to assembly, which cannot be preempted
	slideWork  int // in a task of a depthwise pass

	// A patch, one block of the packed filter and a tile's sums share the second-level cache.
	tilePoints, patchBytes, filterBlockBytes int
	// A packed filter up to this size stays there whole. Products prefetch the next block of a larger one.
	cachedFilterBytes int
	unfinishedBytes   int // of sums in the target that may wait for their epilogue

	gradientTileBytes int // of Y's gradient, which is read once for every few rows of sums
	gradientRows      int // of sums in a job
	partialBytes      int // for each thread, that partial sums may take just to even out the load

	winogradBytes  int // of a tile's transformed source and sums
	streamingCells int // in a tile, to hide the reading of a filter that is not cached
	// A job of Winograd's filter gradient keeps planes of sums for some channels, and of transforms for some cells.
	winogradGradDepth, winogradGradCells int
	winogradGradPitch                    int // bytes in a row of its panel, if that is more than a kernel takes
}

// serverBlocking suits a core with 1 MiB or more of second-level cache.
var serverBlocking = blocking{
	inlineWork: 16 << 10, callWork: 400 << 10, slideWork: 16 << 10,
	tilePoints: 384, patchBytes: 256 << 10, filterBlockBytes: 128 << 10, cachedFilterBytes: 640 << 10, unfinishedBytes: 64 << 10,
	gradientTileBytes: 48 << 10, gradientRows: 1152, partialBytes: 512 << 10,
	winogradBytes: 448 << 10, streamingCells: 30, winogradGradDepth: 64, winogradGradCells: 32, winogradGradPitch: 128,
}
