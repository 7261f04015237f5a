package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/cpu/jit"
	"github.com/tenon/tenon/internal/diskcache"
	"github.com/tenon/tenon/internal/gpu"
	"github.com/tenon/tenon/internal/vector"
)

func infoCommand() *cobra.Command {
	var asJSON bool
	command := &cobra.Command{
		Use:     "info",
		Short:   "Show devices, instruction sets and libraries, or why there is no GPU",
		Example: "  tenon info\n  tenon info --json",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			report, err := inspect()
			if err != nil {
				return err
			}
			if asJSON {
				return json.NewEncoder(command.OutOrStdout()).Encode(report)
			}
			return report.print(command.OutOrStdout())
		},
	}
	command.Flags().BoolVar(&asJSON, "json", false, "print one JSON object")
	return command
}

type infoReport struct {
	Version         string       `json:"version"`
	Go              string       `json:"go"`
	Platform        string       `json:"platform"`
	Devices         []deviceInfo `json:"devices"`
	GPUUnavailable  string       `json:"gpu_unavailable,omitempty"`
	InstructionSet  string       `json:"instruction_set"`
	InstructionSets []string     `json:"instruction_sets"`
	// AMXUnavailable says why the processor's matrix unit cannot be used, if it has one.
	AMXUnavailable string `json:"amx_unavailable,omitempty"`
	// Interpreted says why the CPU's elementwise programs are not compiled, and what that costs.
	Interpreted string        `json:"interpreted,omitempty"`
	MemoryBytes int           `json:"memory_bytes,omitempty"`
	Libraries   []libraryInfo `json:"libraries"`
	Cache       string        `json:"cache"`
}

type deviceInfo struct {
	Name        string `json:"name"`
	Description string `json:"description"`
}

type libraryInfo struct {
	Name    string `json:"name"`
	Version string `json:"version,omitempty"`
	Path    string `json:"path,omitempty"`
	Error   string `json:"error,omitempty"`
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

func inspect() (*infoReport, error) {
	r := &infoReport{Version: version(), Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH, Cache: diskcache.Root()}
	isa, err := host.ChooseISA()
	if err != nil {
		return nil, err
	}
	r.InstructionSet, r.Interpreted, r.MemoryBytes = isa.String(), whyInterpreted(isa), host.SystemMemory()
	for _, supported := range host.Supported() {
		r.InstructionSets = append(r.InstructionSets, supported.String())
	}
	if err := host.WhyNoAMX(); err != nil {
		r.AMXUnavailable = err.Error()
	}
	if err := r.addDevice("cpu"); err != nil {
		return nil, err
	}
	gpus, err := gpu.Count()
	if err != nil {
		r.GPUUnavailable = err.Error()
	}
	for i := range gpus {
		if err := r.addDevice(fmt.Sprint("cuda:", i)); err != nil {
			r.GPUUnavailable = strings.TrimSpace(r.GPUUnavailable + "\n" + err.Error())
		}
	}
	for _, lib := range gpu.Libraries() {
		info := libraryInfo{Name: lib.Name, Version: lib.Version, Path: lib.Path}
		if lib.Err != nil {
			info.Error = lib.Err.Error()
		}
		r.Libraries = append(r.Libraries, info)
	}
	return r, nil
}

// whyInterpreted compiles an empty loop, and is empty if that works.
func whyInterpreted(isa host.ISA) string {
	_, err := jit.Compile(isa, jit.NewLoop(isa, vector.Float32))
	if err == nil {
		return ""
	}
	why := fmt.Sprintf("the CPU's compiler %v\nElementwise work, epilogues, reductions and norms are interpreted, which can be over ten times slower.", err)
	if errors.Is(err, fs.ErrPermission) {
		why += "\nThe usual causes are systemd's MemoryDenyWriteExecute, SELinux's execmem rule and seccomp filters."
	}
	return why
}

func (r *infoReport) addDevice(name string) error {
	return (&deviceFlags{name: name}).with(func(dev *tenon.Device) error {
		r.Devices = append(r.Devices, deviceInfo{dev.Name(), dev.Description()})
		return nil
	})
}

func (r *infoReport) print(out io.Writer) error {
	table := newTable(out)
	row := func(label, text string) {
		fmt.Fprintf(table, "%s\t%s\n", label, strings.ReplaceAll(text, "\n", "\n\t"))
	}
	row("tenon", fmt.Sprintf("%s, %s, %s", r.Version, r.Go, r.Platform))
	for _, d := range r.Devices {
		row(d.Name, d.Description)
	}
	if r.GPUUnavailable != "" {
		row("GPU", "unavailable: "+r.GPUUnavailable)
	}
	row("instruction sets", fmt.Sprintf("%s (using %s)", strings.Join(r.InstructionSets, ", "), r.InstructionSet))
	if r.AMXUnavailable != "" {
		row("AMX", "unavailable: "+r.AMXUnavailable)
	}
	if r.Interpreted != "" {
		row("run-time code", "unavailable: "+r.Interpreted)
	}
	if r.MemoryBytes > 0 {
		row("memory", fmt.Sprintf("%d MiB for this process", r.MemoryBytes>>20))
	}
	for _, lib := range r.Libraries {
		switch {
		case lib.Error == "":
			row(lib.Name, lib.Version+", "+lib.Path)
		case strings.Contains(r.GPUUnavailable, lib.Error):
			row(lib.Name, "unavailable, as above")
		default:
			row(lib.Name, "unavailable: "+lib.Error)
		}
	}
	row("cache", cmp.Or(r.Cache, "off"))
	return table.Flush()
}
