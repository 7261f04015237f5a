package cuda

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"unsafe"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/gpu/driver"
	"github.com/tenon/tenon/internal/op"
)

// A class is how a parameter is passed.
type class uint8

const (
	number class = iota + 1
	constPointer
	mutablePointer
)

// A parameter is three bytes of the array that signatureCode has the compiler fill.
type parameter struct {
	class class
	dtype op.DType // or Invalid, for a type that tenon lacks
	align uint8
}

func (p parameter) String() string {
	name := "void"
	if p.dtype != op.Invalid {
		name = p.dtype.String()
	}
	return fmt.Sprintf([...]string{number: "%s", constPointer: "const %s*", mutablePointer: "%s*"}[p.class], name)
}

const signatureFile, signatureSymbol = "signature", "tenon_signature"

// signatureCode follows the user's source. The compiler itself then describes
// the parameters, whatever macros, typedefs and templates they come through.
func signatureCode(kernel string) string {
	var types strings.Builder
	for _, t := range []struct {
		names string
		op.DType
	}{
		{"bool", op.Bool}, {"char,signed char", op.Int8}, {"unsigned char", op.Uint8}, {"short", op.Int16}, {"unsigned short", op.Uint16},
		{"int", op.Int32}, {"unsigned", op.Uint32}, {"long,long long", op.Int64}, {"unsigned long,unsigned long long", op.Uint64},
		{"::__half", op.Float16}, {"::__nv_bfloat16", op.BFloat16}, {"float", op.Float32}, {"double", op.Float64},
	} {
		for name := range strings.SplitSeq(t.names, ",") {
			fmt.Fprintf(&types, "template <> struct Type< %s> { enum { code = %d }; };\n", name, t.DType)
		}
	}
	return fmt.Sprintf(`

#line 1 %q
struct __half;
struct __nv_bfloat16;
namespace tenon_ {
template <class T_> struct Type { enum { code = 0 }; };
%s
template <class T_> struct Type<volatile T_> : Type<T_> {};
template <class T_> struct Align { enum { bytes = alignof(T_) < 128 ? alignof(T_) : 128 }; };
template <> struct Align<void> { enum { bytes = 1 }; };
template <class T_> struct Parameter { enum { kind = %d, code = Type<T_>::code, bytes = 0 }; };
template <class T_> struct Parameter<const T_*> { enum { kind = %d, code = Type<T_>::code, bytes = Align<T_>::bytes }; };
template <class T_> struct Parameter<T_*> { enum { kind = %d, code = Type<T_>::code, bytes = Align<T_>::bytes }; };
template <class... T_> struct Signature {
    unsigned char of[sizeof...(T_) + 1][3] = {{Parameter<T_>::kind, Parameter<T_>::code, Parameter<T_>::bytes}..., {}};
};
template <class... T_> __device__ Signature<T_...> describe(void (*)(T_...));
}
extern "C" { __device__ decltype(tenon_::describe(&%s)) %s = {}; }
`, signatureFile, &types, number, constPointer, mutablePointer, kernel, signatureSymbol)
}

func readSignature(cubin []byte) (parameters []parameter, err error) {
	data, err := symbolData(cubin, signatureSymbol)
	if err != nil {
		return nil, fmt.Errorf("cannot read the kernel's signature: %w", err)
	}
	for ; len(data) >= 3 && data[0] != 0; data = data[3:] {
		p := parameter{class(data[0]), op.DType(data[1]), data[2]}
		if parameters = append(parameters, p); p.class == number && p.dtype == op.Invalid {
			return nil, fmt.Errorf("parameter %d is neither a pointer nor a number; pass its fields apart", len(parameters))
		}
	}
	if len(parameters) > driver.MaxParams {
		return nil, fmt.Errorf("the kernel has %d parameters, and the most is %d", len(parameters), driver.MaxParams)
	}
	return parameters, nil
}

// symbolData returns a variable's initial value, or nothing if that is all zeros.
func symbolData(cubin []byte, name string) ([]byte, error) {
	const versionAt = 20
	cubin = bytes.Clone(cubin)
	if len(cubin) >= versionAt+4 {
		binary.LittleEndian.PutUint32(cubin[versionAt:], uint32(elf.EV_CURRENT)) // CUDA 12 puts its own version there.
	}
	file, err := elf.NewFile(bytes.NewReader(cubin))
	if err != nil {
		return nil, err
	}
	symbols, err := file.Symbols()
	at := slices.IndexFunc(symbols, func(s elf.Symbol) bool { return s.Name == name })
	if at < 0 {
		return nil, errors.Join(errors.New("the compiler left it out"), err)
	}
	symbol := symbols[at]
	section := file.Sections[symbol.Section]
	if section.Type == elf.SHT_NOBITS {
		return nil, nil
	}
	data := make([]byte, symbol.Size)
	_, err = section.ReadAt(data, int64(symbol.Value))
	return data, err
}

// accept says why a pointer cannot take a tensor, if it cannot.
func (p parameter) accept(t *tenon.Tensor) error {
	if p.dtype != op.Invalid && p.dtype != op.DType(t.Type()) {
		return op.TypeError(fmt.Sprint("cannot take ", t))
	}
	if t.ByteOffset()%int(p.align) != 0 {
		return fmt.Errorf("needs a tensor aligned to %d bytes, but this view starts %d bytes into its memory", p.align, t.ByteOffset())
	}
	return nil
}

// encode returns the bits of a number in the parameter's type.
func (p parameter) encode(arg any) (bits uint64, err error) {
	v := reflect.ValueOf(arg)
	switch {
	case p.dtype == op.Bool && v.Kind() == reflect.Bool:
		*(*bool)(unsafe.Pointer(&bits)) = v.Bool()
	case p.dtype.IsFloat() && (v.CanFloat() || v.CanInt() || v.CanUint()):
		p.dtype.Store(unsafe.Pointer(&bits), v.Convert(reflect.TypeFor[float64]()).Float())
	case p.dtype != op.Bool && (v.CanInt() || v.CanUint()):
		negative, most := v.CanInt() && v.Int() < 0, uint64(math.MaxUint64)>>(64-8*p.dtype.Size())
		signed := slices.Contains([]op.DType{op.Int8, op.Int16, op.Int32, op.Int64}, p.dtype)
		if bits = v.Convert(reflect.TypeFor[uint64]()).Uint(); signed {
			most /= 2
		}
		if negative && (!signed || ^bits > most) || !negative && bits > most {
			return 0, fmt.Errorf("cannot hold %v", arg)
		}
	default:
		return 0, op.TypeError(fmt.Sprintf("cannot take the %T %[1]v", arg))
	}
	return bits, nil
}
