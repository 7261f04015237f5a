package host

import (
	"math"
	"testing"
	"testing/fstest"
)

func TestMemoryHighIsTheLeastOnTheWayUp(t *testing.T) {
	for groups, want := range map[string]int{
		"0::/pod/job/step\n":           300,
		"4:memory:/pod\n0::/other\n":   100,
		"0::/\n":                       900,
		"0::/absent/from/this/mount\n": 900,
		"4:memory:/pod/job\n":          math.MaxInt,
	} {
		root := fstest.MapFS{"proc/self/cgroup": {Data: []byte(groups)}}
		for group, limit := range map[string]string{"": "900", "pod/": "300", "pod/job/": "500", "pod/job/step/": "max", "other/": "100"} {
			root["sys/fs/cgroup/"+group+"memory.high"] = &fstest.MapFile{Data: []byte(limit + "\n")}
		}
		if got := memoryHigh(root); got != want {
			t.Errorf("in %q, got %d, want %d", groups, got, want)
		}
	}
}

func TestProcessorQuotaIsTheLeastOnTheWayUp(t *testing.T) {
	for group, want := range map[string]int{"/": math.MaxInt, "/pod": 3, "/pod/job": 3, "/pod/job/step": 1} {
		root := fstest.MapFS{"proc/self/cgroup": {Data: []byte("0::" + group + "\n")}}
		for group, limit := range map[string]string{"": "max", "pod/": "250000", "pod/job/": "800000", "pod/job/step/": "50000"} {
			root["sys/fs/cgroup/"+group+"cpu.max"] = &fstest.MapFile{Data: []byte(limit + " 100000\n")}
		}
		if got := processorQuota(root); got != want {
			t.Errorf("in %s, got %d, want %d", group, got, want)
		}
	}
}
