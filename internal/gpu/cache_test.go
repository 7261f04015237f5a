package gpu

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/gpu/driver"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/optest"
)

// rotatedHeads is a layer of a decoder.
func rotatedHeads(t op.DType, tokens, heads, keyHeads, width int) op.CachedAttention {
	d := optest.CachedAttention(t, t, tokens, heads, keyHeads, width)
	d.Pairs = width / 2
	return d
}

// ownCachedCases reach the corners of this back end's kernels. Only a GPU compiles them.
func ownCachedCases() (cases []optest.Case) {
	add := func(d op.CachedAttention, lengths ...int) { cases = append(cases, optest.CachedCase(d, lengths, nil)) }
	// These use different numbers of a cluster's blocks, and some have more than one band of heads.
	for _, tableLength := range []int{20, 100} {
		few, many := rotatedHeads(op.BFloat16, 1, 3, 1, 128), rotatedHeads(op.BFloat16, 1, 35, 1, 256)
		few.TableLength, many.TableLength = tableLength, tableLength
		add(few, 15, 63, 64, 100, 150, 170, 200, 250)
		add(few, 16, 270, 400, 470, 1023)
		add(many, 1100)
		add(many, 64, 900)
	}
	add(rotatedHeads(op.BFloat16, 1, 1, 1, 8), 1200)
	// A warp looks up more than 32 pieces, and the copy engine's warp more than 32 boxes.
	add(rotatedHeads(op.Float16, 1, 2, 1, 16), 40000)
	add(rotatedHeads(op.Float16, 2, 1, 1, 8), append(make([]int, 270), 4500)...)
	add(rotatedHeads(op.Float16, 1, 1, 1, 8), append(make([]int, 270), 4500)...)
	for _, width := range []int{64, 104, 256} {
		d := rotatedHeads(op.BFloat16, 150, 3, 1, width)
		add(d, 700)
		d.Window, d.PageLength, d.SoftCap = 300, 128, 30
		cases = append(cases, optest.CachedCase(d, []int{701, 90}, []int{150, 33}))
		d.Tokens, d.PageLength = 1, 48
		add(d, 701, 299, 300)
	}
	// An outlier is hidden from some rows of one split.
	d := rotatedHeads(op.BFloat16, 40, 2, 1, 128)
	cases = append(cases, optest.CachedCase(d, []int{600}, nil).With("a middle token", optest.Outlier{Operand: op.CachedV, Elements: []int{20 * d.Width}, Value: math.NaN()}))
	// Equal scores leave a mean of the values, however large they are.
	for _, tokens := range []int{1, 30} {
		d := optest.CachedAttention(op.Float16, op.Float16, tokens, 2, 1, 64)
		c := optest.CachedCase(d, []int{400}, nil)
		c.Name = fmt.Sprint("huge scores, ", c.Name)
		c.Inputs[op.CachedQ], c.Inputs[op.CachedK], c.Inputs[op.CachedKeys] = []float64{32768}, []float64{24576}, []float64{24576}
		cases = append(cases, c)
	}
	flat := rotatedHeads(op.BFloat16, 3, 2, 1, 64)
	for _, flat.Scale = range []float32{0, -0.5} {
		add(flat, 100)
	}
	return cases
}

func TestCachedAttention(t *testing.T) {
	var mayIdle []string
	if arch := openGPU(t).Arch; arch < 80 {
		mayIdle = []string{"decode", "mma", "wgmma"}
	} else if arch != 90 {
		mayIdle = []string{"wgmma"}
	}
	checkFamily(t, op.FamilyCachedAttention, ownCachedCases(), mayIdle...)
}

// withoutClusters is a GPU that decodes as those before Hopper do.
type withoutClusters struct{ *device }

func (w withoutClusters) Algorithms(op.Family) []backend.Algorithm {
	return []backend.Algorithm{backend.For("decode", func(d op.CachedAttention) (*backend.Plan, error) {
		b := &builder{device: w.device}
		if err := chooseDecodeShape(&d, false).plan(b, d); err != nil {
			return nil, err
		}
		return b.finish()
	})}
}

func TestCachedAttentionWithoutClusters(t *testing.T) {
	gpu := withoutClusters{openGPU(t)}
	for _, c := range append(optest.Cases(op.FamilyCachedAttention), ownCachedCases()...) {
		if _, err := gpu.Algorithms(op.FamilyCachedAttention)[0].Plan(c.Desc); !isRefusal(err) {
			t.Run(c.String(), func(t *testing.T) {
				t.Parallel()
				optest.Check(t, gpu, c)
			})
		}
	}
}

func TestCachedWorkspaceIgnoresTheTable(t *testing.T) {
	for arch := range chips {
		for _, a := range (&device{Properties: chips[arch]}).Algorithms(op.FamilyCachedAttention) {
			for _, tokens := range []int{1, 100} {
				var workspaces []int
				d := rotatedHeads(op.BFloat16, tokens, 32, 8, 128)
				d.Sequences, d.Pages = 1, 10
				for _, d.TableLength = range []int{1 << 10, 1 << 20} {
					if plan, err := a.Plan(d); err == nil {
						workspaces = append(workspaces, plan.Workspace)
					}
				}
				if len(slices.Compact(workspaces)) > 1 {
					t.Errorf("sm_%d, %s, %d tokens: the workspace has %v bytes", arch, a.Name, tokens, workspaces)
				}
			}
		}
	}
}

func (r rig) uploadInts(to backend.Ptr, values []int32) { r.must(r.Upload(to, backend.Bytes(values))) }

func (r rig) download(from backend.Ptr, bytes int) []byte {
	r.Helper()
	image := make([]byte, bytes)
	r.must(r.Download(image, from))
	r.must(r.Sync())
	return image
}

// cachedCall gives d random values, and sequences of one length whose pages are shuffled.
func (r rig) cachedCall(d op.CachedAttention, length, workspace int) backend.Call {
	call := r.randomCall(d, workspace)
	pages, table := rand.New(rand.NewPCG(5, 6)).Perm(d.Pages), make([]int32, d.Sequences*d.TableLength)
	for s := range d.Sequences {
		for i := range op.CeilDiv(length+d.Tokens, d.PageLength) {
			table[s*d.TableLength+i], pages = int32(pages[0]), pages[1:]
		}
	}
	r.uploadInts(call.Args[op.CachedTable], table)
	r.uploadInts(call.Args[op.CachedLengths], slices.Repeat([]int32{int32(length)}, d.Sequences))
	return call
}

// planLateCopy plans a copy of a few words, which lets the next kernel start long before it writes.
func (r rig) planLateCopy(words int) *backend.Plan {
	const source = `extern "C" __global__ void late(int* to, const int* from) {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
    for (long long start = clock64(); clock64() - start < 200000;) {}
    to[threadIdx.x] = from[threadIdx.x];
}`
	cubin, err := compile(cubinFiles(), "late.cu", source, r.Arch)
	r.must(err)
	function, err := r.load(source, cubin, "late", false)
	r.must(err)
	b := &builder{device: r.device}
	b.launchFunction("late", function, grid{blocks: driver.Dim{1, 1, 1}, threads: driver.Dim{words, 1, 1}}, []any{operand(0), operand(1)})
	plan, err := b.finish()
	r.must(err)
	return plan
}

// The kernel for decoding reads the lengths and the table before the kernel that writes them has ended.
func TestCachedAttentionAfterItsIndicesChange(t *testing.T) {
	r := newRig(t)
	d := rotatedHeads(op.BFloat16, 1, 8, 2, 128)
	d.Sequences, d.Pages, d.TableLength = 1, 40, 32
	plan := r.plans(d)[0]
	call, resultBytes := r.cachedCall(d, 2000, plan.Workspace), d.Operands()[op.CachedY].Bytes()

	const indexCount = 64
	from, to := r.alloc(4*indexCount), r.alloc(4*indexCount)
	call.Args[op.CachedLengths], call.Args[op.CachedTable] = to, to.Add(16)
	graph := r.record(backend.Step{Plan: r.planLateCopy(indexCount), Call: backend.Call{Args: []backend.Ptr{to, from}}}, backend.Step{Plan: plan, Call: call})
	r.uploadInts(to, slices.Repeat([]int32{-7}, indexCount))
	for round, length := range []int32{1500, 1500, 3, 2047, 70, 71} {
		indices := []int32{length, 0, 0, 0}
		for i := range d.TableLength {
			indices = append(indices, int32((i+round)%d.Pages))
		}
		r.uploadInts(from, indices)
		r.must(graph.Replay())
		got := r.download(call.Args[op.CachedY], resultBytes)
		r.must(plan.Run(r.stream, &call))
		if !slices.Equal(got, r.download(call.Args[op.CachedY], resultBytes)) {
			t.Errorf("at length %d, the recording used the indices from before the copy", length)
		}
	}
}

// The last pages of a cache of more than 2³² elements must give what they give as a cache of their own.
func TestCachedAttentionInAHugeCache(t *testing.T) {
	r := newRig(t)
	const length = 300
	small := rotatedHeads(op.BFloat16, 1, 8, 2, 128)
	small.Sequences, small.Pages, small.TableLength = 1, 6, 6
	pageBytes, skipped := small.Operands()[op.CachedKeys].Bytes()/small.Pages, 1<<32/(2*64*128)
	caches := [2]backend.Ptr{r.alloc((skipped + small.Pages) * pageBytes), r.alloc((skipped + small.Pages) * pageBytes)}
	for _, small.Tokens = range []int{1, 20} {
		huge := small
		huge.Pages += skipped
		for i, plan := range r.plans(small) {
			var results [2][]byte
			for j, plan := range []*backend.Plan{plan, r.plans(huge)[i]} {
				call, first := r.cachedCall(small, length, plan.Workspace), int32(j*skipped)
				r.uploadInts(call.Args[op.CachedTable], []int32{first + 5, first, first + 3, first + 1, first + 2, first + 4})
				for k, cache := range caches {
					r.must(r.handle.Copy(address(cache.Add(int(first)*pageBytes)), address(call.Args[op.CachedKeys+k]), small.Pages*pageBytes))
					call.Args[op.CachedKeys+k] = cache
				}
				r.must(plan.Run(r.stream, &call))
				results[j] = r.download(call.Args[op.CachedY], small.Operands()[op.CachedY].Bytes())
				for _, cache := range caches {
					results[j] = append(results[j], r.download(cache.Add(int(first)*pageBytes), small.Pages*pageBytes)...)
					r.must(r.handle.Fill(address(cache), 0, small.Pages*pageBytes))
				}
			}
			if !slices.Equal(results[0], results[1]) {
				t.Errorf("%s, %d tokens: the last pages give another result", plan.Algorithm, small.Tokens)
			}
		}
	}
}

// A cachedLayer is a benchmark: a layer's attention for sequences of one length.
type cachedLayer struct {
	d                 op.CachedAttention
	sequences, length int
}

func (l cachedLayer) String() string { return fmt.Sprintf("%v after %d", l.problem(), l.length) }

func (l cachedLayer) problem() op.CachedAttention {
	d := l.d
	d.Sequences, d.TableLength, d.Pages = l.sequences, 2048, l.sequences*op.CeilDiv(l.length+d.Tokens, d.PageLength)
	return d
}

// calls returns enough copies of the layer that their caches do not fit in L2, unless they are small.
func (l cachedLayer) calls(r rig, workspace int) []backend.Call {
	d := l.problem()
	calls := make([]backend.Call, min(op.CeilDiv(2*r.L2Bytes, d.Operands()[op.CachedKeys].Bytes()), 16))
	for i := range calls {
		calls[i] = r.cachedCall(d, l.length, workspace)
	}
	r.must(r.Sync())
	return calls
}

func BenchmarkCachedAttention(b *testing.B) {
	var layers []cachedLayer
	for _, heads := range [][3]int{{32, 8, 128}, {32, 8, 64}, {4, 1, 256}} {
		for _, s := range [][3]int{{1, 1, 100}, {1, 1, 8192}, {32, 1, 500}, {1, 16, 8192}, {1, 512, 0}, {1, 512, 8192}} {
			layers = append(layers, cachedLayer{rotatedHeads(op.BFloat16, s[1], heads[0], heads[1], heads[2]), s[0], s[2]})
		}
	}
	for _, l := range layers {
		b.Run(l.String(), func(b *testing.B) {
			r := newRig(b)
			for _, plan := range r.plans(l.problem()) {
				calls := l.calls(r, plan.Workspace)
				b.Run(plan.Algorithm, func(b *testing.B) { benchmarkPlan(b, plan, calls, 2*l.problem().Operands()[op.CachedKeys].Bytes()) })
			}
		})
	}
}
