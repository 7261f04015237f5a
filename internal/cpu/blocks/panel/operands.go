package panel

// A is held in records, each with some columns of one row. A strip is the rows that a kernel
// multiplies at once, and has their first records side by side, then their second, and so on.
//
// A record of floats is a quad. A record of a rounded chunk has the fields below, at these offsets.
const (
	// RecordSums has three float32: the sum of the codes, and the sums of their first and second halves.
	RecordSums = 0
	// RecordScale is the float32 that turns a code into a value. It is not finite if one of the values was not.
	RecordScale = 12
	// RecordStarts has, for each of those sums, 32 bits to start an integer product from. They take away
	// what a constant that was added to all the weights, to make them unsigned, would contribute.
	RecordStarts = 16
	// RecordCodes has 32 int8. Or it has 32 int16, which use their whole range: the even columns, and then the odd ones.
	RecordCodes = 32
)

// The sizes of records.
const (
	FloatRecordBytes = 4 * QuadLength
	ByteRecordBytes  = RecordCodes + ChunkLength
	WordRecordBytes  = RecordCodes + 2*ChunkLength
)

// Kernels add to a tile of float32 sums, which has up to TileColumns columns. Its
// rows are a cache line longer than that, so that a column does not crowd into a few of the cache's sets.
const (
	TileColumns  = 256
	TileRowBytes = 4*TileColumns + 64
)

// StreamQuads is how many quads of floats a kernel for one row takes from a panel, before it turns to the next.
const StreamQuads = 4
