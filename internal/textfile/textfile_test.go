package textfile

import "testing"

func TestDecode(t *testing.T) {
	for _, content := range []string{"é\n", "\ufeffé\r\n", "\xe9\r", "\xff\xfe\xe9\x00\n\x00", "\xfe\xff\x00\xe9\x00\r\x00\n"} {
		if got := Decode([]byte(content)); got != "é\n" {
			t.Errorf("%q gives %q", content, got)
		}
	}
}
