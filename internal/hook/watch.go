package hook

// Watch returns a copy of a *fuse.Kernel with one output, whose Apply reports float16 overflow; see op.Map.Alarm.
var Watch func(kernel any) any
