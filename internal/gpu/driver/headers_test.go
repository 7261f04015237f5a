package driver

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"github.com/tenon/tenon/internal/need"
)

// libc stands in for the C library's headers, which NVRTC lacks.
const libc = `#pragma once
typedef unsigned char uint8_t; typedef signed char int8_t; typedef unsigned short uint16_t;
typedef int int32_t; typedef unsigned uint32_t; typedef long long int64_t; typedef unsigned long long uint64_t;
struct FILE;
`

// headerChecks opens a namespace, because NVRTC has its own library_types.h built in.
const headerChecks = `
#define OFFSET(type, field) __INTADDR__(&((type*)0)->field)
#undef __LIBRARY_TYPES_H__
namespace installed {

// Every argument travels in an integer register or a stack slot.
template <class T> struct IsWord { static const bool value = sizeof(T) <= 8 && !__is_class(T); };
template <> struct IsWord<float> { static const bool value = false; };
template <> struct IsWord<double> { static const bool value = false; };
template <class R, class... A> constexpr bool takesWords(R (*)(A...)) { return (IsWord<A>::value && ...); }
`

// includeOptions finds each installation of CUDA that has the wanted headers.
func includeOptions(t *testing.T, wanted []string) map[string][]string {
	found := map[string][]string{}
	for _, root := range roots() {
		var options, headers []string
		for _, dir := range under(root, "include", "cu*/include", "nvidia/cu*/include") {
			options = append(options, "-I"+dir)
			for _, header := range under(dir, "*") {
				headers = append(headers, filepath.Base(header))
			}
		}
		lacks := func(header string) bool { return !slices.Contains(headers, header) }
		if root != systemLoader && !slices.ContainsFunc(wanted, lacks) {
			found[root] = options
		}
	}
	if len(found) == 0 {
		need.Missing(t, need.Headers, fmt.Sprint("no installation has ", wanted, "; name one in TENON_CUDA_PATH"))
	}
	return found
}

// constantChecks asserts each constant's value, under the name in its comment.
func constantChecks(t *testing.T, name string) []string {
	file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.ParseComments)
	if err != nil {
		t.Fatal(err)
	}
	var checks []string
	ast.Inspect(file, func(n ast.Node) bool {
		if spec, ok := n.(*ast.ValueSpec); ok {
			value, ok := spec.Values[0].(*ast.BasicLit)
			if !ok || spec.Comment == nil {
				t.Fatalf("%s must be a number, followed by its name in the header", spec.Names[0])
			}
			checks = append(checks, strings.TrimSpace(spec.Comment.Text())+" == "+value.Value)
		}
		return true
	})
	return checks
}

func layoutChecks() []string {
	var algo Algo
	const result = "cublasLtMatmulHeuristicResult_t"
	return []string{
		fmt.Sprint("sizeof(CUdeviceptr) == ", unsafe.Sizeof(Ptr(0))),
		fmt.Sprint("sizeof(CUtensorMap) == ", TensorMapBytes),
		fmt.Sprint("alignof(CUtensorMap) <= ", TensorMapBytes),
		fmt.Sprint("sizeof(CUresult) == ", unsafe.Sizeof(Result(0))),
		fmt.Sprint("sizeof(CUlaunchAttribute) == ", unsafe.Sizeof(launchAttribute{})),
		fmt.Sprint("OFFSET(CUlaunchAttribute, value) == ", unsafe.Offsetof(launchAttribute{}.value)),
		fmt.Sprint("sizeof(CUlaunchConfig) == ", unsafe.Sizeof(launchConfig{})),
		fmt.Sprint("OFFSET(CUlaunchConfig, sharedMemBytes) == ", unsafe.Offsetof(launchConfig{}.sharedBytes)),
		fmt.Sprint("OFFSET(CUlaunchConfig, hStream) == ", unsafe.Offsetof(launchConfig{}.stream)),
		fmt.Sprint("OFFSET(CUlaunchConfig, attrs) == ", unsafe.Offsetof(launchConfig{}.attributes)),
		fmt.Sprint("OFFSET(CUlaunchConfig, numAttrs) == ", unsafe.Offsetof(launchConfig{}.count)),
		fmt.Sprint("sizeof(cublasLtMatrixLayoutOpaque_t) <= ", unsafe.Sizeof(ltLayout{})),
		fmt.Sprint("sizeof(cublasLtMatmulDescOpaque_t) <= ", unsafe.Sizeof(ltDesc{})),
		fmt.Sprint("sizeof(cublasLtMatmulPreferenceOpaque_t) <= ", unsafe.Sizeof(ltPreference{})),
		fmt.Sprint("sizeof(cublasLtMatmulAlgo_t) == ", unsafe.Sizeof(algo.config)),
		fmt.Sprint("sizeof("+result+") == ", unsafe.Sizeof(algo)),
		fmt.Sprint("OFFSET("+result+", algo) == ", unsafe.Offsetof(algo.config)),
		fmt.Sprint("OFFSET("+result+", workspaceSize) == ", unsafe.Offsetof(algo.Workspace)),
		fmt.Sprint("OFFSET("+result+", state) == ", unsafe.Offsetof(algo.state)),
	}
}

func TestBindingsMatchHeaders(t *testing.T) {
	checks := append(constantChecks(t, "constants.go"), layoutChecks()...)
	checkHeaders(t, []string{"library_types.h", "cuda.h", "nvrtc.h", "cublasLt.h"}, checks, slices.Concat(cudaProcs, nvrtcProcs, ltProcs))
}

func TestCuDNNBindingsMatchHeaders(t *testing.T) {
	checkHeaders(t, []string{"library_types.h", "cudnn_graph.h"}, constantChecks(t, "cudnn_constants.go"), cudnnProcs)
}

func checkHeaders(t *testing.T, headers, checks []string, functions procs) {
	if _, err := LoadNVRTC(); err != nil {
		need.Missing(t, need.Headers, err)
	}
	stubs := t.TempDir()
	for name, text := range map[string]string{
		"stdint.h": libc, "stdlib.h": "#include <stdint.h>", "stddef.h": "", "stdio.h": "#include <stdint.h>",
		// These would bring in the whole runtime, for a few types that the bindings do not use.
		"driver_types.h":     "typedef struct CUstream_st* cudaStream_t; typedef struct CUgraph_st* cudaGraph_t;",
		"cuda_runtime_api.h": "#include <driver_types.h>",
		"cuda_fp16.h":        "struct __half;", "cuda_bf16.h": "struct __nv_bfloat16;",
		"cuComplex.h": "typedef float2 cuComplex; typedef double2 cuDoubleComplex;",
	} {
		if err := os.WriteFile(filepath.Join(stubs, name), []byte(text+"\n"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for _, p := range functions {
		checks = append(checks, fmt.Sprintf("takesWords((decltype(&%s)) nullptr)", p.name))
	}
	source := headerChecks + "#include <" + strings.Join(headers, ">\n#include <") + ">\n"
	for _, check := range checks {
		source += fmt.Sprintf("static_assert(%s, %q);\n", check, check)
	}
	for root, includes := range includeOptions(t, headers) {
		options := append([]string{"-arch=sm_75", "-std=c++17", "-default-device", "-I" + stubs}, includes...)
		if _, _, err := Compile("headers.cu", source+"}", options); err != nil {
			t.Errorf("%s: %v", root, err)
		}
		wrong := source + "static_assert(" + checks[0] + ` + 1, "planted"); }`
		if _, _, err := Compile("headers.cu", wrong, options); err == nil || !strings.Contains(err.Error(), "planted") {
			t.Errorf("%s: a wrong constant gave %v", root, err)
		}
		t.Logf("%s: %d checks", root, len(checks))
	}
}
