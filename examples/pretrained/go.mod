module github.com/tenon/tenon/examples/pretrained

go 1.26.0

require (
	github.com/disintegration/imaging v1.6.2
	github.com/tenon/tenon v0.0.0
	golang.org/x/image v0.49.0
)

require (
	github.com/KimMachineGun/automemlimit v1.0.2 // indirect
	github.com/dlclark/regexp2/v2 v2.18.0 // indirect
	github.com/ebitengine/purego v0.11.3 // indirect
	github.com/gofrs/flock v0.13.2 // indirect
	github.com/mitchellh/colorstring v0.0.0-20190213212951-d06e56a500db // indirect
	github.com/pbnjay/memory v0.0.0-20210728143218-7b4eea64cf58 // indirect
	github.com/rivo/uniseg v0.4.7 // indirect
	github.com/schollz/progressbar/v3 v3.19.1 // indirect
	github.com/x448/float16 v0.8.4 // indirect
	golang.org/x/sys v0.51.0 // indirect
	golang.org/x/term v0.44.0 // indirect
	golang.org/x/text v0.45.0 // indirect
	google.golang.org/protobuf v1.36.12 // indirect
	pgregory.net/rapid v1.3.0 // indirect
)

replace github.com/tenon/tenon => ../..
