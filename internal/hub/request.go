package hub

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/schollz/progressbar/v3"
)

func sameOrigin(a, b *url.URL) bool { return a.Scheme == b.Scheme && a.Host == b.Host }

// client keeps the token from every other host. By itself, Go would send it to subdomains and to other ports.
var client = &http.Client{CheckRedirect: func(next *http.Request, via []*http.Request) error {
	if len(via) >= 10 {
		return errors.New("there are too many redirects")
	} else if sameOrigin(next.URL, via[0].URL) {
		return nil
	}
	next.Header.Del("Authorization")
	if next.Method == http.MethodHead && next.Response.Header.Get("X-Linked-Size") != "" {
		return http.ErrUseLastResponse // The hub has described the file that it redirects to.
	}
	return nil
}}

// request asks for a path from a byte onward, and turns a status of failure into an error.
func (r *repository) request(ctx context.Context, method, path string, offset int64) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, r.endpoint+path, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept-Encoding", "identity") // Compression would hide the size, and change the ETag.
	if r.token != "" {
		request.Header.Set("Authorization", "Bearer "+r.token)
	}
	if offset > 0 {
		request.Header.Set("Range", fmt.Sprintf("bytes=%d-", offset))
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), errors.Unwrap(err)) // The wrapper would print a signed address.
	} else if response.StatusCode < http.StatusBadRequest {
		return response, nil
	}
	_ = response.Body.Close()
	switch response.StatusCode {
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound:
		return nil, fmt.Errorf("%s answered %s; check the name, and set HF_TOKEN if the model is private or gated", request.URL.Host, response.Status)
	}
	return nil, fmt.Errorf("%s answered %s", request.URL.Host, response.Status)
}

func silence(length time.Duration) error { return fmt.Errorf("the hub was silent for %v", length) }

// list returns the revision's commit and its files.
func (r *repository) list(ctx context.Context, timeout time.Duration) (commit string, files []string, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, silence(timeout))
	defer cancel()
	response, err := r.request(ctx, http.MethodGet, "/api/models/"+r.id+"/revision/"+url.PathEscape(r.revision), 0)
	if err != nil {
		return "", nil, err
	}
	defer func() { _ = response.Body.Close() }()
	var listing struct {
		SHA      string
		Siblings []struct{ Rfilename string }
	}
	const maxListingBytes = 64 << 20
	if err := json.NewDecoder(io.LimitReader(response.Body, maxListingBytes)).Decode(&listing); err != nil {
		return "", nil, fmt.Errorf("the hub's answer is not a list of files: %w", err)
	} else if !commitPattern.MatchString(listing.SHA) {
		return "", nil, fmt.Errorf("the hub's commit %.50q is not a hash", listing.SHA)
	}
	for _, sibling := range listing.Siblings {
		files = append(files, sibling.Rfilename)
	}
	return listing.SHA, files, nil
}

type remoteFile struct {
	name, path, etag string
	size             int64
}

func (r *repository) describe(ctx context.Context, commit, file string) (remoteFile, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, r.timeout, silence(r.timeout))
	defer cancel()
	remote := remoteFile{name: file, path: (&url.URL{Path: "/" + r.id + "/resolve/" + commit + "/" + file}).EscapedPath()}
	response, err := r.request(ctx, http.MethodHead, remote.path, 0)
	if err != nil {
		return remote, err
	}
	_ = response.Body.Close()
	header := response.Header
	remote.etag = strings.Trim(strings.TrimPrefix(cmp.Or(header.Get("X-Linked-Etag"), header.Get("ETag")), "W/"), `"`)
	remote.size, err = strconv.ParseInt(cmp.Or(header.Get("X-Linked-Size"), header.Get("Content-Length")), 10, 63)
	if err != nil || remote.size < 0 {
		return remote, errors.New("the hub does not give its size")
	} else if !etagPattern.MatchString(remote.etag) {
		return remote, fmt.Errorf("the hub's ETag %.50q is not a hash", remote.etag)
	}
	return remote, nil
}

// download adds to a draft the bytes that it lacks.
func (r *repository) download(ctx context.Context, remote remoteFile, draft *os.File) error {
	offset, err := draft.Seek(0, io.SeekEnd)
	if err != nil || offset == remote.size {
		return err
	} else if offset > remote.size {
		offset = 0
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	timer := time.AfterFunc(r.timeout, func() { cancel(silence(r.timeout)) })
	defer timer.Stop()
	response, err := r.request(ctx, http.MethodGet, remote.path, offset)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusPartialContent {
		offset = 0
	}
	if err := draft.Truncate(offset); err != nil {
		return err
	}
	bar := newBar(r.progress, remote, offset)
	defer fmt.Fprintln(r.progress)
	sink := io.MultiWriter(io.NewOffsetWriter(draft, offset), bar, watchdog{timer, r.timeout})
	if _, err := io.Copy(sink, io.LimitReader(response.Body, remote.size-offset+1)); err != nil {
		return fmt.Errorf("the download stopped, and will go on from there when you try again: %w", cmp.Or(context.Cause(ctx), err))
	}
	return nil
}

// A watchdog puts off a timer for as long as bytes arrive.
type watchdog struct {
	timer   *time.Timer
	timeout time.Duration
}

func (w watchdog) Write(data []byte) (int, error) {
	w.timer.Reset(w.timeout)
	return len(data), nil
}

func newBar(out io.Writer, remote remoteFile, offset int64) io.Writer {
	bar := progressbar.NewOptions64(max(remote.size, 1), progressbar.OptionSetWriter(out), progressbar.OptionSetDescription(remote.name),
		progressbar.OptionShowBytes(true), progressbar.OptionShowCount(), progressbar.OptionShowTotalBytes(true),
		progressbar.OptionSetWidth(20), progressbar.OptionThrottle(200*time.Millisecond))
	_ = bar.Set64(offset)
	return bar
}
