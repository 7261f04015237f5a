package file

import (
	"fmt"
	"os"
	"path/filepath"
)

// confine returns the path of a file of external data. It refuses one that, once links are followed,
// lies outside the model's stores, so that a model from a stranger cannot read the user's other files.
func (fs *Files) confine(location string) (string, error) {
	if fs.path == "" {
		return "", fmt.Errorf("it lies in the file %s, so the model must be loaded from its folder", location)
	}
	outside := fmt.Errorf("its file %q lies outside the model's folder", location)
	if !filepath.IsLocal(location) {
		return "", outside
	}
	target, err := realPath(filepath.Join(filepath.Dir(fs.path), location))
	if err != nil {
		return "", err
	}
	if info, err := os.Stat(target); err == nil && !info.Mode().IsRegular() {
		return "", fmt.Errorf("%s is no regular file", location)
	}
	if fs.stores == nil {
		fs.stores = storesOf(fs.path)
	}
	for _, store := range fs.stores {
		if within, err := filepath.Rel(store, target); err == nil && filepath.IsLocal(within) {
			return target, nil
		}
	}
	return "", outside
}

func realPath(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}

// storesOf returns the folders that may hold a model's data: its own, the one that it links into, and those of its download cache.
//
// In a Hugging Face cache, CACHE/REPOSITORY/snapshots/REVISION has only links. They lead to CACHE/REPOSITORY/blobs,
// and from there a large file's leads on to CACHE/blobs/XX, where XX are the first two digits of its hash.
func storesOf(model string) (stores []string) {
	const blobs = "blobs"
	if file, err := realPath(model); err == nil {
		folder := filepath.Dir(file)
		if stores = append(stores, folder); len(filepath.Base(folder)) == 2 && filepath.Base(filepath.Dir(folder)) == blobs {
			stores = append(stores, filepath.Dir(folder))
		}
	}
	if folder, err := realPath(filepath.Dir(model)); err == nil {
		stores = append(stores, folder)
		for above := filepath.Dir(folder); above != folder; folder, above = above, filepath.Dir(above) {
			if repository := filepath.Dir(above); filepath.Base(above) == "snapshots" {
				stores = append(stores, filepath.Join(repository, blobs), filepath.Join(filepath.Dir(repository), blobs))
			}
		}
	}
	return stores
}
