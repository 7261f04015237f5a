package lm

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"reflect"

	"github.com/tenon/tenon/internal/filekind"
	"github.com/tenon/tenon/internal/textfile"
)

// settings reads the values of a JSON object or of GGUF's metadata. It keeps the first error, so that its callers need not check
// each value. After an error, a value is its fallback, or 1 for a size. JSON's null counts as absent.
type settings struct {
	values map[string]any
	prefix string // of keys in messages
	read   map[string]bool
	err    *error // shared with nested objects
}

func newSettings(prefix string, values map[string]any) *settings {
	return &settings{values: values, prefix: prefix, read: map[string]bool{}, err: new(error)}
}

func (s *settings) fail(format string, args ...any) {
	if *s.err == nil {
		*s.err = fmt.Errorf(format, args...)
	}
}

func (s *settings) get(key string) any {
	s.read[key] = true
	return s.values[key]
}

func (s *settings) has(key string) bool { return s.values[key] != nil }

// setDefaults fills in the keys that are absent. One that is null stays so.
func (s *settings) setDefaults(defaults map[string]any) {
	for key, value := range defaults {
		if _, given := s.values[key]; !given {
			s.values[key] = value
		}
	}
}

// spell quotes a key with the start of its value.
func (s *settings) spell(key string) string {
	text, err := json.Marshal(s.values[key])
	if err != nil {
		text = fmt.Append(nil, s.values[key])
	}
	return fmt.Sprintf("%s%s = %.100s", s.prefix, key, text)
}

func (s *settings) invalid(key, want string) {
	if s.has(key) {
		s.fail("%s, but it must be %s", s.spell(key), want)
	} else {
		s.fail("%s%s is missing", s.prefix, key)
	}
}

func (s *settings) refuse(key string) { s.fail("%s is %w", s.spell(key), ErrUnsupported) }

// refuseIfSet refuses each key that holds anything but zero, false or an empty value.
func (s *settings) refuseIfSet(keys ...string) {
	for _, key := range keys {
		v := reflect.ValueOf(s.get(key))
		isEmpty := (v.Kind() == reflect.Slice || v.Kind() == reflect.Map) && v.Len() == 0
		if v.IsValid() && !v.IsZero() && !isEmpty {
			s.refuse(key)
		}
	}
}

// refuseUnless refuses a key that holds none of the allowed values. Numbers are given as float64.
func (s *settings) refuseUnless(key string, allowed ...any) {
	value := s.get(key)
	if number, ok := asNumber(value); ok {
		value = number
	}
	for _, a := range allowed {
		if value == nil || value == a {
			return
		}
	}
	s.refuse(key)
}

func asNumber(value any) (float64, bool) {
	switch v := reflect.ValueOf(value); {
	case v.CanInt():
		return float64(v.Int()), true
	case v.CanUint():
		return float64(v.Uint()), true
	case v.CanFloat():
		return v.Float(), true
	}
	return 0, false
}

func asInteger(value any, least, most int) (int, bool) {
	v, ok := asNumber(value)
	return int(v), ok && v == math.Trunc(v) && v >= float64(least) && v <= float64(most)
}

// size returns an integer from 1 to the limit, which must be there.
func (s *settings) size(key string, limit int) int {
	n, ok := asInteger(s.get(key), 1, limit)
	if !ok {
		s.invalid(key, fmt.Sprintf("an integer from 1 to the limit of %d", limit))
		return 1
	}
	return n
}

// sizeOr is size for a key that may be absent.
func (s *settings) sizeOr(key string, limit, fallback int) int {
	if !s.has(key) {
		return fallback
	}
	return s.size(key, limit)
}

// count returns an integer that is not negative.
func (s *settings) count(key string, fallback int) int {
	n, ok := asInteger(s.get(key), 0, 1<<53)
	if ok {
		return n
	} else if s.has(key) {
		s.invalid(key, "an integer that is not negative")
	}
	return fallback
}

// number returns a number that is not negative, and fits float32.
func (s *settings) number(key string, fallback float64) float64 {
	v, ok := asNumber(s.get(key))
	if ok && v >= 0 && v <= math.MaxFloat32 {
		return v
	} else if s.has(key) {
		s.invalid(key, "a finite number that is not negative")
	}
	return fallback
}

// positive returns a number above 0. With a fallback of 0, the key must be there.
func (s *settings) positive(key string, fallback float64) float64 {
	v := s.number(key, fallback)
	if float32(v) == 0 {
		s.invalid(key, "positive")
		return 1
	}
	return v
}

func typed[T any](s *settings, key, want string, fallback T) T {
	v, ok := s.get(key).(T)
	if ok {
		return v
	} else if s.has(key) {
		s.invalid(key, want)
	}
	return fallback
}

func (s *settings) flag(key string, fallback bool) bool {
	return typed(s, key, "true or false", fallback)
}

func (s *settings) text(key, fallback string) string { return typed(s, key, "a string", fallback) }

// object returns a nested object, which is empty if the key is absent.
func (s *settings) object(key string) *settings {
	inner := newSettings(s.prefix+key+".", typed(s, key, "an object", map[string]any{}))
	inner.err = s.err
	return inner
}

// list returns the elements of an array. A single value is a list of one.
func (s *settings) list(key string) (elements []any) {
	v := reflect.ValueOf(s.get(key))
	if v.IsValid() && v.Kind() != reflect.Slice {
		return []any{v.Interface()}
	}
	for i := 0; v.IsValid() && i < v.Len(); i++ {
		elements = append(elements, v.Index(i).Interface())
	}
	return elements
}

// maxSettingsBytes is the limit on a folder's files, other than the weights and tokenizer.json.
const maxSettingsBytes = 16 << 20

// readSmallFile reads a file of a folder, and names a Git LFS pointer or the like that stands in its place.
func readSmallFile(folder, name string, limit int64) ([]byte, error) {
	path := filepath.Join(folder, name)
	stat, err := os.Stat(path)
	switch {
	case err != nil:
		return nil, err
	case !stat.Mode().IsRegular():
		return nil, fmt.Errorf("%s is not a regular file", name)
	case stat.Size() > limit:
		return nil, fmt.Errorf("%s has %d bytes, and the limit is %d", name, stat.Size(), limit)
	}
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	if kind := filekind.Impostor(content[:min(len(content), filekind.HeadSize)]); kind != "" {
		return nil, fmt.Errorf("%s is %s", name, kind)
	}
	return content, nil
}

// readSettings reads a JSON file of a folder. One that is absent has no values.
func readSettings(folder, name string) (*settings, error) {
	content, err := readSmallFile(folder, name, maxSettingsBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return newSettings(name+": ", map[string]any{}), nil
	} else if err != nil {
		return nil, err
	}
	var values map[string]any
	if err := decodeJSON(name, []byte(textfile.Decode(content)), &values); err != nil {
		return nil, err
	} else if values == nil {
		return nil, fmt.Errorf("%s holds no object", name)
	}
	return newSettings(name+": ", values), nil
}

func decodeJSON(name string, content []byte, into any) error {
	var syntax *json.SyntaxError
	switch err := json.Unmarshal(content, into); {
	case errors.As(err, &syntax) && syntax.Offset >= int64(len(content)):
		return fmt.Errorf("%s is truncated: %w", name, io.ErrUnexpectedEOF)
	case err != nil:
		return fmt.Errorf("%s is damaged: %w", name, err)
	}
	return nil
}
