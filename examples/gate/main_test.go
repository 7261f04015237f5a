package main

import (
	"strings"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/devicetest"
)

func TestEachWayIsRight(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		var out strings.Builder
		err, want := run(t.Context(), dev.Name(), 1000, &out), 3
		if dev.Name() == "cpu" {
			want = 2
		}
		if err != nil || strings.Count(out.String(), "GB/s") != want {
			t.Errorf("got the error %v after:\n%s", err, &out)
		}
	})
}
