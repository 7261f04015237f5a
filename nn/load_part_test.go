package nn_test

import (
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/nn"
)

type classifier struct{ Body, Head, Adapter *nn.Linear }

func newClassifier(s *tenon.Scope, seed uint64, classes int) *classifier {
	random := rand.New(rand.NewPCG(seed, 0))
	return &classifier{Body: nn.NewLinear(s, random, 2, 2), Head: nn.NewLinear(s, random, 2, classes)}
}

func TestLoadsParts(t *testing.T) {
	devicetest.Do(t, devicetest.Open(t, "cpu"), func(s *tenon.Scope) {
		path, saved, metadata := filepath.Join(t.TempDir(), "model"), newClassifier(s, 1, 3), map[string]string{"epoch": "7"}
		s.Backward(s.Sum(saved.Body.Bias))
		succeed(t, nn.SaveWith(s, path, saved, nn.NewAdamW(s, saved, 1), nn.SaveOptions{Metadata: metadata}))
		head := []string{"head.bias", "head.weight"}
		dropHead := func(name string) string {
			if strings.HasPrefix(name, "head.") {
				return ""
			}
			return name
		}
		for _, c := range []struct {
			name            string
			part            func(*classifier) any
			options         nn.LoadOptions
			missing, unused []string
			refusal         string
		}{
			{"another head", func(m *classifier) any { return m }, nn.LoadOptions{AllowMissing: true, AllowUnused: true}, nil, nil, `"head.bias" is float32[3] there`},
			{"new head", func(m *classifier) any { return m }, nn.LoadOptions{Rename: dropHead, AllowMissing: true}, head, head, ""},
			{"strict", func(m *classifier) any { return m }, nn.LoadOptions{Rename: dropHead}, head, head, "it lacks"},
			{"prefix", func(m *classifier) any { return m.Body }, nn.LoadOptions{Prefix: "body."}, nil, head, ""},
			{"no head", func(m *classifier) any { return classifier{Body: m.Body} }, nn.LoadOptions{AllowUnused: true}, nil, head, ""},
			{"adapter", func(m *classifier) any { return classifier{Body: m.Body, Adapter: m.Head} }, nn.LoadOptions{AllowMissing: true},
				[]string{"adapter.bias", "adapter.weight"}, head, "nothing takes"},
			{"wrong prefix", func(m *classifier) any { return m.Body }, nn.LoadOptions{Prefix: "bdy.", AllowMissing: true},
				[]string{"bias", "weight"}, append([]string{"body.bias", "body.weight"}, head...), "leave out"},
			{"clash", func(m *classifier) any { return m }, nn.LoadOptions{Rename: func(string) string { return "x" }}, nil, nil, "Rename turns both"},
		} {
			m := newClassifier(s, 2, 5)
			wantBody, wantHead := devicetest.Values(s, m.Body.Weight), devicetest.Values(s, m.Head.Weight)
			report, err := nn.LoadWith(s, path, c.part(m), nil, c.options)
			if c.refusal != "" {
				devicetest.Mentions(t, err, c.refusal)
			} else if wantBody = devicetest.Values(s, saved.Body.Weight); err != nil || !maps.Equal(report.Metadata, metadata) {
				t.Errorf("%s: got the error %v and the metadata %v", c.name, err, report.Metadata)
			}
			if !slices.Equal(report.Missing, c.missing) || !slices.Equal(report.Unused, c.unused) || s.Grad(m.Body.Bias) != nil {
				t.Errorf("%s: got %+v, and the gradient %v", c.name, report, s.Grad(m.Body.Bias))
			}
			devicetest.Equal(t, s, m.Body.Weight, wantBody...)
			devicetest.Equal(t, s, m.Head.Weight, wantHead...)
		}
		devicetest.Mentions(t, nn.SaveWith(s, path, saved, nil, nn.SaveOptions{Metadata: map[string]string{"tenon.checkpoint": "9"}}), "reserved")
	})
}

func TestOptimizerStateThatWouldMisleadIsRefused(t *testing.T) {
	devicetest.Do(t, devicetest.Open(t, "cpu"), func(s *tenon.Scope) {
		path, m, lenient := filepath.Join(t.TempDir(), "model"), newClassifier(s, 1, 2), nn.LoadOptions{AllowMissing: true, AllowUnused: true}
		s.Backward(s.Sum(m.Body.Bias))
		succeed(t, nn.Save(s, path, m, nn.NewAdamW(s, m, 1)))

		other := classifier{Body: m.Body, Adapter: m.Head}
		_, err := nn.LoadWith(s, path, other, nn.NewAdamW(s, other, 1), lenient)
		devicetest.Mentions(t, err, "it lacks")

		opt := nn.NewAdamW(s, m, 1)
		opt.SetSchedule(s, nn.Schedule{Warmup: 1})
		report, err := nn.LoadWith(s, path, m, opt, lenient)
		if succeed(t, err); !slices.Equal(report.Missing, []string{"optimizer/schedule_step"}) {
			t.Errorf("got %+v", report)
		}
		opt.ScaleLoss(s)
		_, err = nn.LoadWith(s, path, m, opt, lenient)
		devicetest.Mentions(t, err, "loss scale")
	})
}
