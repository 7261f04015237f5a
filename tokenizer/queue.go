package tokenizer

// A mergeQueue gives out possible merges by rank, and those of one rank from left to right. Merges of one rank that
// arrive from left to right form a chain, and only the head of a chain is in the heap. So the heap stays small
// in a long run of one character, and the run takes linear time.
type mergeQueue struct {
	entries []queueEntry
	heap    []int    // indices of entries
	tails   [128]int // the entry that was pushed last, by rank modulo the length
}

type queueEntry struct {
	rank     int32
	isTail   bool // whether it is still queued, and the last of its chain
	position int
	next     int
}

func (q *mergeQueue) empty() bool { return len(q.heap) == 0 }

func (q *mergeQueue) push(rank int32, position int) {
	if q.empty() {
		q.entries = q.entries[:0]
	}
	index, slot := len(q.entries), &q.tails[int(rank)%len(q.tails)]
	q.entries = append(q.entries, queueEntry{rank: rank, isTail: true, position: position})
	last := *slot
	*slot = index
	if last < index {
		if tail := &q.entries[last]; tail.isTail && tail.rank == rank && tail.position < position {
			tail.isTail, tail.next = false, index
			return
		}
	}
	q.heap = append(q.heap, index)
	for i := len(q.heap) - 1; i > 0 && q.less(i, (i-1)/2); i = (i - 1) / 2 {
		q.heap[i], q.heap[(i-1)/2] = q.heap[(i-1)/2], q.heap[i]
	}
}

func (q *mergeQueue) pop() (rank int32, position int) {
	best := &q.entries[q.heap[0]]
	if best.isTail {
		best.isTail = false
		q.heap[0] = q.heap[len(q.heap)-1]
		q.heap = q.heap[:len(q.heap)-1]
	} else {
		q.heap[0] = best.next
	}
	for i, child := 0, 1; child < len(q.heap); i, child = child, 2*child+1 {
		if child+1 < len(q.heap) && q.less(child+1, child) {
			child++
		}
		if !q.less(child, i) {
			break
		}
		q.heap[i], q.heap[child] = q.heap[child], q.heap[i]
	}
	return best.rank, best.position
}

func (q *mergeQueue) less(i, j int) bool {
	a, b := &q.entries[q.heap[i]], &q.entries[q.heap[j]]
	return a.rank < b.rank || a.rank == b.rank && a.position < b.position
}
