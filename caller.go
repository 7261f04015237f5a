package tenon

import (
	"errors"
	"reflect"
	"runtime"
	"slices"
	"strings"
)

// A callStack has the return addresses of a goroutine's calls, from the innermost outwards.
type callStack []uintptr

func currentStack() callStack {
	var room [128]uintptr
	return slices.Clone(room[:runtime.Callers(2, room[:])])
}

var modulePath = reflect.TypeFor[Error]().PkgPath()

// passedThrough lists the standard packages whose frames can lie between tenon's own.
var passedThrough = []string{"runtime", "sync", "slices", "maps", "iter", "sort", "reflect"}

// userFrame returns the innermost call that is the user's. Tenon's tests and examples count as users.
func (stack callStack) userFrame() (file string, line int) {
	frames := runtime.CallersFrames(stack)
	for more := len(stack) > 0; more; {
		var f runtime.Frame
		f, more = frames.Next()
		inModule := strings.HasPrefix(f.Function, modulePath+".") || strings.HasPrefix(f.Function, modulePath+"/")
		own := inModule && !strings.HasSuffix(f.File, "_test.go") && !strings.HasPrefix(f.Function, modulePath+"/examples/")
		if name, _, _ := strings.Cut(f.Function, "."); !own && !slices.Contains(passedThrough, name) {
			return f.File, f.Line
		}
	}
	return "", 0
}

// locate gives an error the user's place, unless it or its cause has one. It is called while the
// error's panic is being recovered, when the calls that led to it are still on the stack.
func (e *Error) locate() *Error {
	if cause := (*Error)(nil); e.File == "" && errors.As(e.Err, &cause) && cause.File != "" {
		e.File, e.Line = cause.File, cause.Line
	} else if e.File == "" {
		e.File, e.Line = currentStack().userFrame()
	}
	return e
}
