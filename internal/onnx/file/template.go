package file

import (
	"bytes"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

// A Template is a model's file with the elements of some tensors left out. It has a copy of all
// the rest, external data too, so it can be saved with new elements whatever became of the files.
type Template struct{ parts []part }

// A part is a run of fields that are kept byte for byte, or one field whose message is written anew.
type part struct {
	verbatim []byte

	id     protowire.Number // 0 for a run that is kept
	parts  []part           // of a message that holds a loose tensor
	tensor *looseTensor
}

// A looseTensor is one whose elements can be written in the model's file or outside it.
type looseTensor struct {
	before, after []byte // its other fields, on either side of the elements
	size          int    // of the elements, in bytes
	hole          int    // its position among the tensors that were left out, or −1
	elements      []byte // if it was not left out
}

// A messageKind is one of ONNX's messages that is a tensor or can contain one.
type messageKind int

const (
	modelProto messageKind = iota + 1
	trainingInfoProto
	functionProto
	graphProto
	nodeProto
	attributeProto
	sparseTensorProto
	tensorProto
)

// innerMessages has, for each kind of message, the fields that can lead to a tensor.
var innerMessages = map[messageKind]map[protowire.Number]messageKind{
	modelProto:        {7: graphProto, 20: trainingInfoProto, 25: functionProto},
	trainingInfoProto: {1: graphProto, 2: graphProto},
	functionProto:     {7: nodeProto, 11: attributeProto},
	graphProto:        {1: nodeProto, 5: tensorProto, 15: sparseTensorProto},
	nodeProto:         {5: attributeProto},
	attributeProto:    {5: tensorProto, 6: graphProto, 10: tensorProto, 11: graphProto, 22: sparseTensorProto, 23: sparseTensorProto},
	sparseTensorProto: {1: tensorProto, 2: tensorProto},
}

// The fields of a TensorProto that hold its elements, or say where they are. numberFields has the others.
const (
	rawDataField      protowire.Number = 9
	externalDataField protowire.Number = 13
	dataLocationField protowire.Number = 14
)

// initializerField is the field of a GraphProto for a dense tensor.
const initializerField protowire.Number = 5

// A splitter cuts a file into parts. The parts point into the file.
type splitter struct {
	decoder
	// loosen is called for each tensor, dense or sparse. It returns nil for one that is to be kept.
	loosen func(kind messageKind, message []byte) *looseTensor
}

// split returns the parts of a message, or nil if it holds no loose tensor.
func (s *splitter) split(kind messageKind, message []byte) (parts []part) {
	if kind == graphProto {
		defer s.enterGraph()()
	}
	start, end := 0, 0 // of the fields that are kept since the last part
	for f := range s.fields(message) {
		p := part{id: f.id}
		inner := innerMessages[kind][f.id]
		if (inner == tensorProto || inner == sparseTensorProto) && len(f.bytes) > 0 {
			p.tensor = s.loosen(inner, f.bytes)
		}
		if p.tensor != nil && inner == sparseTensorProto {
			p.id = initializerField
		} else if inner != 0 && inner != tensorProto {
			p.parts = s.split(inner, f.bytes)
		}
		if p.tensor != nil || p.parts != nil {
			parts, start = append(parts, part{verbatim: message[start:end]}, p), end+len(f.encoded)
		}
		end += len(f.encoded)
	}
	if parts == nil {
		return nil
	}
	return append(parts, part{verbatim: message[start:end]})
}

// withoutElements returns a tensor's fields other than those that give its elements.
func (s *splitter) withoutElements(message []byte) *looseTensor {
	t := &looseTensor{hole: -1}
	side := &t.before
	for f := range s.fields(message) {
		if _, listed := numberFields[f.id]; listed || f.id == rawDataField || f.id == externalDataField || f.id == dataLocationField {
			side = &t.after
		} else {
			*side = append(*side, f.encoded...)
		}
	}
	return t
}

// external returns a tensor with only its header decoded, or nil unless its elements lie in another file.
func (s *splitter) external(kind messageKind, message []byte) *Tensor {
	if kind != tensorProto {
		return nil
	}
	if t := s.tensorHeader(message); t.External != nil {
		return t
	}
	return nil
}

// NewTemplate copies a model that is being read, without the elements of the given tensors of it.
// One of those may be sparse if it is an initializer, and is then saved as a dense one.
func NewTemplate(m *Model, files *Files, holes []*Tensor) (*Template, error) {
	holeAt := map[*byte]int{}
	for i, t := range holes {
		holeAt[&t.message[0]] = i
	}
	s := &splitter{}
	s.loosen = func(kind messageKind, message []byte) (loose *looseTensor) {
		if i, ok := holeAt[&message[0]]; ok && kind == sparseTensorProto {
			loose = &looseTensor{before: holes[i].denseHeader(), hole: i, size: holes[i].Bytes()}
		} else if ok {
			loose = s.withoutElements(message)
			loose.hole, loose.size = i, holes[i].Bytes()
		} else if t := s.external(kind, message); t != nil {
			elements, err := files.External(t)
			if err != nil {
				s.fail("the tensor %q: %w", t.Name, err)
			} else if t.Type.DType() == 0 && t.External["length"] == "" {
				s.fail("the tensor %q, of the type %v, does not state its length", t.Name, t.Type)
			}
			loose = s.withoutElements(message)
			loose.elements, loose.size = bytes.Clone(elements), len(elements)
		}
		return loose
	}
	parts := s.split(modelProto, m.message)
	if s.err != nil {
		return nil, s.err
	} else if parts == nil {
		parts = []part{{verbatim: m.message}}
	}
	detach(parts)
	return &Template{parts}, nil
}

// denseHeader returns the fields of a TensorProto that give t's shape, type and name.
func (t *Tensor) denseHeader() (fields []byte) {
	for _, size := range t.Shape {
		fields = appendNumber(fields, 1, size)
	}
	return appendText(appendNumber(fields, 2, int(t.Type)), 8, t.Name)
}

// detach copies the bytes that parts share with the file.
func detach(parts []part) {
	for i, p := range parts {
		parts[i].verbatim = append([]byte(nil), p.verbatim...)
		detach(p.parts)
	}
}

// dataFilesOf returns the names of the files that hold a model's external data.
func dataFilesOf(path string) (names []string, err error) {
	err = Read(path, func(m *Model, _ *Files) error {
		s := &splitter{}
		s.loosen = func(kind messageKind, message []byte) *looseTensor {
			if t := s.external(kind, message); t != nil {
				names = append(names, t.External["location"])
			}
			return nil
		}
		s.split(modelProto, m.message)
		return s.err
	})
	return slices.Compact(names), err
}
