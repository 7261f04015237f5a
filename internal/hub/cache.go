package hub

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/tenon/tenon/internal/atomicfile"
)

// A repository is a model on the hub, and its folder in the cache. There, blobs/ holds each file under its ETag,
// snapshots/COMMIT/ holds links to the blobs under the files' names, and refs/ holds the commit of each branch.
type repository struct {
	id, revision    string
	endpoint, token string
	folder          string
	timeout         time.Duration // how long the hub may stay silent
	progress        io.Writer
}

// These come from the server, and become parts of paths.
var (
	commitPattern = regexp.MustCompile(`^[0-9a-f]{40}$`)
	etagPattern   = regexp.MustCompile(`^\w[\w-]{0,127}$`)
	sha256Pattern = regexp.MustCompile(`^[0-9a-f]{64}$`)
)

func newRepository(id, revision string, progress io.Writer) (*repository, error) {
	user, err := os.UserHomeDir()
	if err != nil && cmp.Or(os.Getenv("HF_HUB_CACHE"), os.Getenv("HF_HOME"), os.Getenv("XDG_CACHE_HOME")) == "" {
		return nil, fmt.Errorf("set HF_HOME to a folder for downloads, as %w", err)
	}
	pathIn := func(variable string, otherwise ...string) string {
		path := cmp.Or(os.Getenv(variable), filepath.Join(otherwise...))
		if rest, found := strings.CutPrefix(path, "~/"); found {
			return filepath.Join(user, rest)
		}
		return path
	}
	home := pathIn("HF_HOME", pathIn("XDG_CACHE_HOME", user, ".cache"), "huggingface")
	savedToken, _ := os.ReadFile(pathIn("HF_TOKEN_PATH", home, "token")) // Only a login writes it.
	seconds, err := strconv.Atoi(os.Getenv("HF_HUB_DOWNLOAD_TIMEOUT"))
	if err != nil || seconds <= 0 {
		seconds = 30
	}
	return &repository{
		id: id, revision: revision, progress: progress,
		endpoint: strings.TrimRight(cmp.Or(os.Getenv("HF_ENDPOINT"), "https://huggingface.co"), "/"),
		token:    strings.TrimSpace(cmp.Or(os.Getenv("HF_TOKEN"), string(savedToken))),
		folder:   filepath.Join(pathIn("HF_HUB_CACHE", home, "hub"), "models--"+strings.ReplaceAll(id, "/", "--")),
		timeout:  time.Duration(seconds) * time.Second,
	}, nil
}

func (r *repository) snapshotFolder(commit string) string {
	return filepath.Join(r.folder, "snapshots", commit)
}

func (r *repository) refPath() string { return filepath.Join(r.folder, "refs", r.revision) }

// cachedCommit returns the commit that the revision last had, or else the revision, which may be a commit itself.
func (r *repository) cachedCommit() string {
	recorded, _ := os.ReadFile(r.refPath())
	return cmp.Or(strings.TrimSpace(string(recorded)), r.revision)
}

func (r *repository) recordCommit(commit string) error {
	if r.cachedCommit() == commit {
		return nil
	} else if err := os.MkdirAll(filepath.Dir(r.refPath()), 0o777); err != nil {
		return err
	}
	return atomicfile.Write(r.refPath(), func(w io.Writer) error {
		_, err := io.WriteString(w, commit)
		return err
	})
}

// cachedSnapshot lists the files that the cache has of the revision, which may be none.
func (r *repository) cachedSnapshot() snapshot {
	s := snapshot{folder: r.snapshotFolder(r.cachedCommit())}
	_ = fs.WalkDir(os.DirFS(s.folder), ".", func(file string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			s.files = append(s.files, file)
		}
		return err
	})
	return s
}

// fetch puts a file into a snapshot. It downloads only what the blobs lack.
func (r *repository) fetch(ctx context.Context, commit, file string) error {
	remote, err := r.describe(ctx, commit, file)
	if err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	blob, link := filepath.Join(r.folder, "blobs", remote.etag), filepath.Join(r.snapshotFolder(commit), file)
	lock := flock.New(filepath.Join(filepath.Dir(r.folder), ".locks", filepath.Base(r.folder), remote.etag+".lock"), flock.SetPermissions(0o666))
	for _, path := range []string{blob, link, lock.Path()} {
		if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
			return err
		}
	}
	if _, err := lock.TryLockContext(ctx, 50*time.Millisecond); err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	if _, err := os.Stat(link); err == nil {
		return nil // Another process held the lock, and has fetched it.
	} else if _, err := os.Stat(blob); err != nil {
		if err := r.fetchBlob(ctx, remote, blob); err != nil {
			return fmt.Errorf("%s: %w", file, err)
		}
	}
	target, err := filepath.Rel(filepath.Dir(link), blob)
	if err != nil {
		return err
	}
	_ = os.Remove(link) // It may be a link to a blob that was deleted.
	if os.Symlink(target, link) != nil {
		return os.Rename(blob, link) // Python's client does the same where there are no links, as on Windows.
	}
	return nil
}

// fetchBlob goes on from where an earlier download stopped. The blob gets its name only once it is whole.
func (r *repository) fetchBlob(ctx context.Context, remote remoteFile, blob string) error {
	draft, err := os.OpenFile(blob+".incomplete", os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return err
	}
	err = r.download(ctx, remote, draft)
	if err == nil {
		if err = verify(draft, remote); err != nil {
			_ = draft.Truncate(0)
		}
	}
	if err := errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	return os.Rename(draft.Name(), blob)
}

// verify checks a download's size, and its hash if the ETag is one, as that of every large file is.
func verify(draft *os.File, remote remoteFile) error {
	hash := sha256.New()
	size, err := io.Copy(hash, io.NewSectionReader(draft, 0, remote.size+1))
	switch {
	case err != nil:
		return err
	case size != remote.size:
		return fmt.Errorf("the download does not have the %d bytes that the hub announced", remote.size)
	case sha256Pattern.MatchString(remote.etag) && hex.EncodeToString(hash.Sum(nil)) != remote.etag:
		return errors.New("the download is damaged: its SHA-256 is not the one that the hub announced")
	}
	return nil
}
