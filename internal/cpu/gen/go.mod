module github.com/tenon/tenon/internal/cpu/gen

go 1.26.0

require (
	github.com/mmcloughlin/avo v0.6.0
	github.com/tenon/tenon v0.0.0
)

require (
	github.com/x448/float16 v0.8.4 // indirect
	golang.org/x/mod v0.43.0 // indirect
	golang.org/x/sync v0.25.0 // indirect
	golang.org/x/tools v0.53.0 // indirect
)

replace github.com/tenon/tenon => ../../..
