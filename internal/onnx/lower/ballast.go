package lower

import (
	"strings"
	"sync"
	"weak"

	"github.com/tenon/tenon"
)

// Go's collector runs whenever the heap has doubled, from 4 MiB up. Weights are outside that heap, so in a small program
// a few runs' outputs start a collection, which can take longer than the runs. A ballast is heap memory that is never
// touched, and so is not resident. While a model holds one, collections come after at least its size of new outputs.
const (
	ballastBytes = 16 << 20
	// A model needs no ballast if a run's outputs are smaller than this.
	leastBallastedBytes = 128 << 10
)

// ballast is shared by all the models that need one. A Builder grows without clearing its memory.
var ballast struct {
	sync.Mutex
	weak.Pointer[strings.Builder]
}

// spaceCollections makes the program hold the ballast until it is closed, if these new outputs are large.
func (p *Program) spaceCollections(outputs map[string]tenon.Array) {
	bytes := 0
	for _, a := range outputs {
		bytes += len(a.Data)
	}
	if bytes < leastBallastedBytes || p.ballast.Load() != nil {
		return
	}
	ballast.Lock()
	defer ballast.Unlock()
	held := ballast.Value()
	if held == nil {
		held = new(strings.Builder)
		held.Grow(ballastBytes)
		ballast.Pointer = weak.Make(held)
	}
	p.ballast.Store(held)
}
