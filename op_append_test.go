package tenon_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/devicetest"
)

func ExampleScope_Append() {
	_ = onCPU(func(s *tenon.Scope) {
		cache := s.Zeros(tenon.Int32, 2, 0)
		for step := range 3 {
			longer := s.Append(cache, s.Full(tenon.Int32, float64(step), 2, 1), 1)
			cache.Free()
			cache = longer
		}
		fmt.Println(cache, tenon.ToSlice[int32](s, cache))
	})
	// Output: int32[2 3] [0 1 2 0 1 2]
}

// Every tensor has a twin that Concat and Clone made. The two go through the same appends, views, writes and frees.
func TestAppendActsAsConcat(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		random := rand.New(rand.NewPCG(1, 2))
		for axis := range 3 {
			devicetest.Do(t, dev, func(s *tenon.Scope) {
				part := func(length int) *tenon.Tensor {
					return devicetest.Random(s, random.Uint64(), slices.Replace([]int{2, 2, 2}, axis, axis+1, length)...)
				}
				pairs := [][2]*tenon.Tensor{{part(0), part(0)}}
				for range 150 {
					at := len(pairs) - 1
					if random.IntN(4) == 0 {
						at = random.IntN(len(pairs))
					}
					x, twin, more := pairs[at][0], pairs[at][1], part(random.IntN(4))
					switch random.IntN(8) {
					case 0:
						values := part(x.Dim(axis))
						s.Copy(x, values)
						s.Copy(twin, values)
					case 1: // It goes back some steps.
						end := random.IntN(x.Dim(axis) + 1)
						x, twin = s.Slice(x, axis, 0, end), s.Slice(twin, axis, 0, end)
						fallthrough
					default:
						pairs = append(pairs, [2]*tenon.Tensor{s.Append(x, more, axis), s.Concat([]*tenon.Tensor{twin, more}, axis)})
					}
					if len(pairs) > 4 {
						gone := random.IntN(len(pairs) - 1)
						pairs[gone][0].Free()
						pairs = slices.Delete(pairs, gone, gone+1)
					}
					for _, pair := range pairs {
						devicetest.Equal(t, s, pair[0], devicetest.Values(s, pair[1])...)
					}
				}
			})
		}
	})
}

func TestAppendCopiesLittleAndHoldsLittle(t *testing.T) {
	const steps, width = 1000, 64
	devicetest.EachScope(t, func(t *testing.T, s *tenon.Scope) {
		cache, row, moves := s.Zeros(tenon.Float32, 2, 0, width), s.Zeros(tenon.Float32, 2, 1, width), 0
		before := s.Device().Memory().InUse
		for range steps {
			past := cache
			moves += len(s.Trace(func() { cache = s.Keep(s.Append(past, row, 1)) })) - 1
			past.Free()
		}
		defer cache.Free()
		if grown := s.Device().Memory().InUse - before; moves > 12 || grown > 5*4*cache.Len() {
			t.Errorf("%v moved %d times, and takes %d bytes", cache, moves, grown)
		}
	})
}

func TestManyScopesAppendToOneTensor(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		var past *tenon.Tensor
		devicetest.Do(t, dev, func(s *tenon.Scope) {
			past = s.Keep(s.Append(s.Append(s.Zeros(tenon.Float32, 2, 0), s.Full(tenon.Float32, 1, 2, 1), 1), s.Full(tenon.Float32, 2, 2, 1), 1))
		})
		defer past.Free()
		var all sync.WaitGroup
		for _, own := range []float64{3, 4, 5, 6} {
			all.Go(func() {
				err := devicetest.Try(t, dev, func(s *tenon.Scope) {
					devicetest.Equal(t, s, s.Append(past, s.Full(tenon.Float32, own, 2, 1), 1), 1, 2, own, 1, 2, own)
					devicetest.Equal(t, s, past, 1, 2, 1, 2)
				})
				if err != nil {
					t.Error(err)
				}
			})
		}
		all.Wait()
	})
}

func TestAppendWithGraphsAndGradients(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		ones := func(s *tenon.Scope) *tenon.Tensor { return s.Full(tenon.Float32, 1, 1) }
		devicetest.Fails(t, dev, tenon.ErrShape, func(s *tenon.Scope) { s.Append(s.Zeros(tenon.Float32, 2, 2), s.Zeros(tenon.Float32, 3, 1), 1) })
		devicetest.Fails(t, dev, tenon.ErrBusy, func(s *tenon.Scope) {
			short := s.Append(s.Append(s.Zeros(tenon.Float32, 0), ones(s), 0), ones(s), 0)
			long := s.Append(short, ones(s), 0)
			g := s.Capture(func(s *tenon.Scope, in ...*tenon.Tensor) []*tenon.Tensor {
				return []*tenon.Tensor{s.Append(long, in[0], 0)}
			}, ones(s))
			defer g.Free()
			devicetest.Equal(t, s, s.Replay(g, s.Scale(ones(s), 7))[0], 1, 1, 1, 7)
			s.Copy(long, ones(s))
		}, "Clone")
		devicetest.Do(t, dev, func(s *tenon.Scope) {
			w := s.Parameter(ones(s))
			defer w.Free()
			s.Backward(s.Sum(s.Append(s.Append(w, ones(s), 0), s.Scale(w, 2), 0)))
			devicetest.Equal(t, s, s.Grad(w), 3)
		})
	})
}

func TestAppendAttentionActsAsConcatAndAttention(t *testing.T) {
	devicetest.EachScope(t, func(t *testing.T, s *tenon.Scope) {
		const sequences, heads, width = 2, 2, 16
		keys := s.Zeros(tenon.Float32, sequences, heads, 0, width)
		values, want := keys, map[*tenon.Tensor][]float64{}
		for step, tokens := range []int{3, 1, 1, 0, 70, 1, 1} {
			x, earlier := devicetest.Random(s, uint64(step), sequences, tokens, 4*heads, width), keys.Dim(2)
			parts := s.Split(x, 2, 2*heads, heads, heads)
			if step == 5 { // The values alone lose their room.
				s.Append(values, s.Zeros(tenon.Float32, sequences, heads, 1, width), 2)
			}
			allKeys, allValues := s.Concat([]*tenon.Tensor{keys, s.Transpose(parts[1], 1, 2)}, 2), s.Concat([]*tenon.Tensor{values, s.Transpose(parts[2], 1, 2)}, 2)
			var y *tenon.Tensor
			y, keys, values = s.AppendAttention(parts[0], parts[1], parts[2], keys, values)
			want[y] = devicetest.Values(s, s.Transpose(s.Attention(s.Transpose(parts[0], 1, 2), allKeys, allValues, tenon.Causal(earlier)), 1, 2))
			want[keys], want[values] = devicetest.Values(s, allKeys), devicetest.Values(s, allValues)
		}
		for got, values := range want {
			devicetest.Near(t, s, got.String(), got, values, 2e-3)
		}
	})
}
