package integer

import "github.com/tenon/tenon/internal/op"

// cut chooses bands whose patches and results stay in the second cache. Among those, it takes the size with which the busiest worker ends soonest.
func (p *plan) cut(threads int) {
	const mostPatchBytes, mostResultBytes, mostPixels = 400 << 10, 256 << 10, 2048
	rowBytes := p.rowBytes()
	if p.depthwise {
		rowBytes *= 2 // Each pixel is read only a few times, so a smaller patch pays.
	}
	rows := (mostPatchBytes/rowBytes-p.Reach(0))/p.Stride[0] + 1
	rows = min(rows, min(max(mostResultBytes/p.OutChannels/p.Y.Size(), 4*chunkPixels), mostPixels)/p.Out[1])
	if !p.isShared(threads) {
		threads = 1
	}
	fewest, least := op.CeilDiv(p.Out[0], max(rows, 1)), 0.0
	for bands := fewest; bands <= min(fewest+4*threads, p.Out[0]); bands++ {
		if rows = op.CeilDiv(p.Out[0], bands); p.Out[1] == 1 {
			rows = min(op.RoundUp(rows, fewPixels), p.Out[0])
		}
		if cycles := p.busiestCycles(rows, threads); least == 0 || cycles < least {
			least, p.bandRows, p.bands = cycles, rows, op.CeilDiv(p.Out[0], rows)
		}
	}
}

// isShared reports whether the work is worth waking other threads for.
func (p *plan) isShared(threads int) bool {
	const leastWork = 1 << 16
	return threads > 1 && op.RoundUp(p.N*p.Out[0]*p.Out[1], groupPixels)*p.OutChannels*(p.stepCount+8) >= leastWork
}

// busiestCycles estimates the time of the worker with the most tasks. Workers that share a band each fill its
// patch, and those that share a panel each fetch its weights, which goes on beside the products.
func (p *plan) busiestCycles(bandRows, threads int) float64 {
	const stepCycles, finishCycles, taskCycles, cachedBytes = 0.75, 4, 400, 400 << 10
	const fetchedPerCycle, filledPerCycle = 6, 3 // bytes, which mostly come from other cores
	all := p.N * op.CeilDiv(p.Out[0], bandRows) * p.panels
	tasks, pixels := op.CeilDiv(all, threads), bandRows*p.Out[1]
	slots := float64(pixels/groupPixels*groupPixels) + 1.5*float64(op.RoundUp(pixels%groupPixels, fewPixels)) // The kernel for few pixels is slower.
	task := slots*float64(p.OutChannels)/float64(p.panels*p.kernels.lanes)*(float64(p.stepCount)*stepCycles+finishCycles) + taskCycles
	fills, fetches, filterBytes := op.CeilDiv(tasks, p.panels), tasks, 4*p.stepCount*p.OutChannels
	filling := float64(((bandRows-1)*p.Stride[0]+p.Reach(0))*p.rowBytes()) / filledPerCycle
	if p.depthwise {
		fills, filling = tasks, filling/4
	} else if threads > 1 && tasks%p.panels != 0 && p.panels%tasks != 0 {
		fills++ // Some workers start in the middle of a band.
	}
	if filterBytes <= cachedBytes {
		fetches = min(tasks, p.panels)
	}
	fetching := float64(fetches*filterBytes/p.panels) / fetchedPerCycle
	waiting := min(float64(threads-1), 1) * task / 2 // Small tasks even out the cores' speeds.
	return max(float64(tasks)*task, fetching) + fetching/4 + float64(fills)*filling + waiting
}
