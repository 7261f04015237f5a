package npy

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/tenon/tenon"
)

const maxRank = 64 // NumPy's own

var typeCodes = map[string]tenon.DType{
	"b1": tenon.Bool, "i1": tenon.Int8, "u1": tenon.Uint8, "i2": tenon.Int16, "u2": tenon.Uint16, "i4": tenon.Int32, "u4": tenon.Uint32,
	"i8": tenon.Int64, "u8": tenon.Uint64, "f2": tenon.Float16, "f4": tenon.Float32, "f8": tenon.Float64,
}

var refusedKinds = map[byte]string{
	'c': "complex numbers", 'U': "text", 'S': "byte strings", 'O': "pickled Python objects", 'M': "dates", 'm': "durations",
	'V': "raw records", 'f': "extended floats",
}

type header struct {
	dtype              tenon.DType
	shape              []int
	bytes              int
	bigEndian, fortran bool
}

// A header is a Python dictionary with these three keys.
var (
	typeField  = regexp.MustCompile(`['"]descr['"]\s*:\s*(?:\[|['"]([<>|=]?)(\w[^'"]{0,20})['"])`)
	orderField = regexp.MustCompile(`['"]fortran_order['"]\s*:\s*(True|False)`)
	shapeField = regexp.MustCompile(`['"]shape['"]\s*:\s*\(([^()]*)\)`)
)

func parseHeader(text string) (h header, err error) {
	dtype, order, shape := typeField.FindStringSubmatch(text), orderField.FindStringSubmatch(text), shapeField.FindStringSubmatch(text)
	switch {
	case dtype == nil || order == nil || shape == nil:
		return h, fmt.Errorf("its header is damaged: %.80q", text)
	case dtype[2] == "":
		return h, errors.New("it holds a structured type, which is not supported; save each field apart")
	case typeCodes[dtype[2]] == 0 && refusedKinds[dtype[2][0]] != "":
		return h, fmt.Errorf("it holds %s (%s), which are not supported", refusedKinds[dtype[2][0]], dtype[1]+dtype[2])
	case typeCodes[dtype[2]] == 0:
		return h, fmt.Errorf("its type %q is not known", dtype[1]+dtype[2])
	case strings.Count(shape[1], ",") > maxRank:
		return h, fmt.Errorf("it has more than %d axes", maxRank)
	}
	h = header{dtype: typeCodes[dtype[2]], bigEndian: dtype[1] == ">", fortran: order[1] == "True"}
	h.bytes = h.dtype.Size()
	nonZero := h.bytes
	for _, field := range strings.Fields(strings.ReplaceAll(shape[1], ",", " ")) {
		size, err := strconv.Atoi(strings.TrimSuffix(field, "L")) // Python 2 marks a long integer.
		if err != nil || size < 0 || size > maxArrayBytes/nonZero {
			return h, fmt.Errorf("its shape (%.80s) is damaged, or over the limit of 1 TiB", shape[1])
		}
		h.shape, h.bytes, nonZero = append(h.shape, size), h.bytes*size, nonZero*max(size, 1)
	}
	return h, nil
}

func formatHeader(a tenon.Array) (string, error) {
	if err := a.Check(); err != nil {
		return "", err
	}
	for code, dtype := range typeCodes {
		if dtype != a.Type || len(a.Shape) > maxRank {
			continue
		}
		order, sizes := "<", ""
		if dtype.Size() == 1 {
			order = "|"
		}
		for _, size := range a.Shape {
			sizes += fmt.Sprint(size, ",") // A tuple of one needs its comma.
		}
		const alignment, before = 64, len(magic) + 4
		text := fmt.Sprintf("{'descr': '%s%s', 'fortran_order': False, 'shape': (%s), }", order, code, sizes)
		return text + strings.Repeat(" ", -(before+len(text)+1)&(alignment-1)) + "\n", nil
	}
	return "", fmt.Errorf("NumPy cannot hold %v; cast it to float32", a)
}
