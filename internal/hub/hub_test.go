package hub

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// A fakeHub serves one repository. Like the real one, it redirects downloads to a store on another host.
type fakeHub struct {
	hub, store *httptest.Server
	commit     string
	files      map[string]string
	etag       string                                      // replaces every file's hash
	spoil      func(w http.ResponseWriter, content string) // replaces every download

	mutex                    sync.Mutex
	requests                 int
	downloads, ranges        []string
	hubsTokens, storesTokens []string
}

func newFakeHub(t *testing.T, files ...string) *fakeHub {
	f := &fakeHub{commit: strings.Repeat("a", 40), files: map[string]string{}}
	for _, file := range files {
		f.files[file] = "the content of " + file
	}
	f.hub, f.store = httptest.NewServer(http.HandlerFunc(f.serveHub)), httptest.NewServer(http.HandlerFunc(f.serveStore))
	t.Cleanup(f.hub.Close)
	t.Cleanup(f.store.Close)
	for _, name := range []string{"HF_HUB_CACHE", "HF_TOKEN", "HF_TOKEN_PATH", "HF_HUB_OFFLINE", "HF_HUB_DOWNLOAD_TIMEOUT"} {
		t.Setenv(name, "")
	}
	t.Setenv("HF_HOME", t.TempDir())
	t.Setenv("HF_ENDPOINT", f.hub.URL)
	t.Chdir(t.TempDir())
	return f
}

func (f *fakeHub) serveHub(w http.ResponseWriter, r *http.Request) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.requests++
	f.hubsTokens = append(f.hubsTokens, r.Header.Get("Authorization"))
	if file, found := strings.CutPrefix(r.URL.Path, "/owner/model/resolve/"+f.commit+"/"); found {
		if w.Header().Set("X-Linked-Etag", f.etag); f.etag == "" {
			w.Header().Set("X-Linked-Etag", fmt.Sprintf(`"%x"`, sha256.Sum256([]byte(f.files[file]))))
		}
		w.Header().Set("X-Linked-Size", fmt.Sprint(len(f.files[file])))
		http.Redirect(w, r, f.store.URL+"/"+file, http.StatusFound)
	} else if strings.HasPrefix(r.URL.Path, "/api/models/owner/model/revision/") {
		var siblings []map[string]string
		for file := range f.files {
			siblings = append(siblings, map[string]string{"rfilename": file})
		}
		_ = json.NewEncoder(w).Encode(map[string]any{"sha": f.commit, "siblings": siblings})
	} else if before, after, found := strings.Cut(r.URL.Path, "/old-name/"); found {
		http.Redirect(w, r, before+"/owner/model/"+after, http.StatusTemporaryRedirect)
	} else {
		http.NotFound(w, r)
	}
}

func (f *fakeHub) serveStore(w http.ResponseWriter, r *http.Request) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	file := r.URL.Path[1:]
	f.downloads, f.ranges = append(f.downloads, file), append(f.ranges, r.Header.Get("Range"))
	f.storesTokens = append(f.storesTokens, r.Header.Get("Authorization"))
	if f.spoil != nil {
		f.spoil(w, f.files[file])
	} else {
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(f.files[file]))
	}
}

func (f *fakeHub) change(fn func()) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	fn()
}

func fetchModel(t *testing.T, name string) string {
	t.Helper()
	path, err := LanguageModel(t.Context(), name, io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	return path
}

func failsWith(t *testing.T, name, phrase string) error {
	t.Helper()
	_, err := LanguageModel(t.Context(), name, io.Discard)
	if err == nil || !strings.Contains(err.Error(), phrase) {
		t.Errorf("%s gave the error %v, want one with %q", name, err, phrase)
	}
	return err
}

func holds(t *testing.T, path, want string) {
	t.Helper()
	if got, err := os.ReadFile(path); string(got) != want {
		t.Errorf("%s holds %q (%v), want %q", path, got, err, want)
	}
}

func TestFileFollowsAnOldNameWithoutAnOwner(t *testing.T) {
	newFakeHub(t, "model.onnx")
	path, err := File(t.Context(), "old-name", "model.onnx", io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	holds(t, path, "the content of model.onnx")
}

func TestFolderIsFetchedOnceIntoPythonsLayout(t *testing.T) {
	f := newFakeHub(t, "config.json", "tokenizer.json", "model.safetensors", "pytorch_model.bin", "onnx/model.onnx", "model.gguf")
	t.Setenv("HF_TOKEN", "secret")
	var progress strings.Builder
	folder, err := LanguageModel(t.Context(), "owner/model", &progress)
	root := filepath.Join(os.Getenv("HF_HOME"), "hub", "models--owner--model")
	if err != nil || folder != filepath.Join(root, "snapshots", f.commit) || !strings.Contains(progress.String(), "model.safetensors") {
		t.Fatalf("got %s, the error %v, and the progress %q", folder, err, progress.String())
	}
	holds(t, filepath.Join(root, "refs", "main"), f.commit)
	holds(t, filepath.Join(folder, "config.json"), f.files["config.json"])

	f.change(func() { f.commit, f.files["config.json"] = strings.Repeat("b", 40), "new" })
	folder = fetchModel(t, "owner/model")
	holds(t, filepath.Join(folder, "config.json"), "new")
	if want := []string{"config.json", "tokenizer.json", "model.safetensors", "config.json"}; !slices.Equal(f.downloads, want) {
		t.Errorf("downloaded %v, want %v", f.downloads, want)
	}
	if !slices.Equal(slices.Compact(f.hubsTokens), []string{"Bearer secret"}) || strings.Join(f.storesTokens, "") != "" {
		t.Errorf("the hub got the tokens %q, and the store %q", f.hubsTokens, f.storesTokens)
	}

	before := f.requests
	t.Setenv("HF_HUB_OFFLINE", "1")
	if fetchModel(t, "owner/model") != folder || fetchModel(t, "owner/model@"+f.commit) != folder || f.requests != before {
		t.Error("offline, it asked the hub or gave another folder")
	}
	_ = failsWith(t, "owner/other", "HF_HUB_OFFLINE")
	t.Setenv("HF_HUB_OFFLINE", "")
	f.hub.Close()
	if fetchModel(t, "owner/model") != folder {
		t.Error("without the hub, it gave another folder")
	}
}

func TestShardsAreFetchedOnceByManyAtATime(t *testing.T) {
	f := newFakeHub(t, "config.json", "a.safetensors", "b.safetensors", "consolidated.safetensors")
	f.files[shardIndex] = `{"weight_map": {"x": "b.safetensors", "y": "a.safetensors", "z": "b.safetensors"}}`
	var group sync.WaitGroup
	for range 3 {
		group.Go(func() {
			if _, err := LanguageModel(t.Context(), "owner/model", io.Discard); err != nil {
				t.Error(err)
			}
		})
	}
	group.Wait()
	if want := []string{shardIndex, "config.json", "a.safetensors", "b.safetensors"}; !slices.Equal(f.downloads, want) {
		t.Errorf("downloaded %v, want %v", f.downloads, want)
	}
}

func TestChoosingAGGUFFile(t *testing.T) {
	f := newFakeHub(t, "m-Q4_K_M.gguf", "m-Q4_K.gguf", "m.f16.gguf", "m-BF16.gguf", "mmproj-F16.gguf",
		"big/m-Q8_0-00001-of-00002.gguf", "big/m-Q8_0-00002-of-00002.gguf")
	for choice, want := range map[string]string{"": "m-Q4_K_M.gguf", ":q4_k": "m-Q4_K.gguf", ":F16": "m.f16.gguf", "@v1:m-BF16.gguf": "m-BF16.gguf"} {
		holds(t, fetchModel(t, "owner/model"+choice), f.files[want])
	}
	holds(t, filepath.Join(filepath.Dir(fetchModel(t, "owner/model:Q8_0")), "m-Q8_0-00001-of-00002.gguf"), f.files["big/m-Q8_0-00001-of-00002.gguf"])
	if len(f.downloads) != 6 {
		t.Errorf("downloaded %v", f.downloads)
	}
	_ = failsWith(t, "owner/model:Q5_0", "m-BF16, m-Q4_K")
}

func TestBrokenDownloadIsNeverTakenForWhole(t *testing.T) {
	f := newFakeHub(t, "m.gguf")
	f.spoil = func(w http.ResponseWriter, content string) { _, _ = io.WriteString(w, strings.ToUpper(content)) }
	_ = failsWith(t, "owner/model", "SHA-256")
	f.change(func() {
		f.spoil = func(w http.ResponseWriter, content string) {
			w.Header().Set("Content-Length", fmt.Sprint(len(content)))
			_, _ = io.WriteString(w, content[:5])
		}
	})
	_ = failsWith(t, "owner/model", "stopped")
	t.Setenv("HF_HUB_OFFLINE", "1")
	_ = failsWith(t, "owner/model@"+f.commit, "cannot serve")
	t.Setenv("HF_HUB_OFFLINE", "")
	f.change(func() { f.spoil = nil })
	holds(t, fetchModel(t, "owner/model"), f.files["m.gguf"])
	if !slices.Equal(f.ranges, []string{"", "", "bytes=5-"}) {
		t.Errorf("asked for the ranges %q, and not for the rest of the file", f.ranges)
	}
}

func TestNothingFromTheServerLeavesTheCache(t *testing.T) {
	f := newFakeHub(t, "../../../../../m.gguf")
	_ = failsWith(t, "owner/model", "not a path inside")
	f.change(func() {
		f.files = map[string]string{"config.json": "{}", shardIndex: `{"weight_map": {"x": "../x.safetensors"}}`, "../x.safetensors": "x"}
	})
	_ = failsWith(t, "owner/model", "not a path inside")
	f.change(func() { f.files, f.etag = map[string]string{"m.gguf": "x"}, "../../x" })
	_ = failsWith(t, "owner/model", "ETag")
	f.change(func() { f.commit = "../.." })
	_ = failsWith(t, "owner/model", "commit")
}

func TestMistypedPathStaysLocal(t *testing.T) {
	f := newFakeHub(t, "m.gguf")
	if err := os.Mkdir("owner", 0o700); err != nil {
		t.Fatal(err)
	}
	for _, path := range []string{"model.gguf", "model", "models/m.gguf", "./a/b", "/a/b", "a/b/c", "a/b/", "owner/model", `a\b`, "a/b@x/../../y"} {
		if err := failsWith(t, path, path+" does not exist"); !errors.Is(err, fs.ErrNotExist) || f.requests > 0 {
			t.Errorf("%s gave %v after %d requests", path, err, f.requests)
		}
	}
	holds(t, fetchModel(t, "hf.co/owner/model"), f.files["m.gguf"])
	_ = failsWith(t, "nobody/model", "does not exist as a path")
}
