package dist

import (
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"slices"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/nn"
)

// SaveCheckpoint implements [nn.Checkpointer], so that all ranks can call [nn.Save]. Rank 0 writes the file that one
// process would, with whole moments and with the mean of any pending gradients. All return once it is in place, or with its error.
func (p *DataParallel) SaveCheckpoint(s *tenon.Scope, path string, model any, options nn.SaveOptions) (err error) {
	if p.unhook == nil {
		return nn.SaveWith(s, path, model, p.optimizer, options)
	}
	s.Infer(func(s *tenon.Scope) {
		w, pending := p.world, 0.0
		w.meet(s, "Save", "nn.Save, which all ranks must call")
		if slices.ContainsFunc(p.parameters, func(parameter *tenon.Tensor) bool { return s.Grad(parameter) != nil }) {
			pending = 1
		}
		if s.Item(w.AllReduce(s, s.Full(tenon.Int32, pending), Max)) > 0 {
			p.agreeOnGradients(s, "Save")
			p.clearUnused(s)
		}
		if options.WholeMoments = p.gatherMoments(s); w.Rank() == 0 {
			err = nn.SaveWith(s, path, model, p.optimizer, options)
		}
		err = w.shareError(s, err)
	})
	return err
}

// LoadCheckpoint implements [nn.Checkpointer], so that all ranks can call [nn.Load]. Each reads the file, which any number of ranks
// may have written, or a program without this package. If a rank lacks it or has another, all return an error, and nothing has changed.
func (p *DataParallel) LoadCheckpoint(s *tenon.Scope, path string, model any, options nn.LoadOptions) (nn.LoadReport, error) {
	if p.unhook == nil {
		return nn.LoadWith(s, path, model, p.optimizer, options)
	}
	w := p.world
	w.meet(s, "Load", "nn.Load, which all ranks must call")
	description, err := describeFile(path)
	if err := w.shareError(s, err); err != nil {
		return nn.LoadReport{}, err
	}
	if err := w.compareLines(s, []string{description}); err != nil {
		return nn.LoadReport{}, fmt.Errorf("dist: %s: %w", path, err)
	}
	// Until all are known to have loaded it or none, the weights may differ.
	alike := false
	defer func() { w.outOfStep.CompareAndSwap(false, !alike) }()
	report, err := nn.LoadWith(s, path, model, p.optimizer, options)
	alike = w.compareLines(s, []string{fmt.Sprint(err == nil)}) == nil
	if err := w.shareError(s, err); err != nil {
		return report, err
	}
	p.separateSeeds(s)
	p.resetUsed(s)
	return report, nil
}

func describeFile(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", fmt.Errorf("dist: %w", err)
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	checksum := crc32.NewIEEE()
	if err == nil {
		_, err = io.CopyN(checksum, file, info.Size())
	}
	if err != nil {
		return "", fmt.Errorf("dist: %w", err)
	}
	return fmt.Sprintf("a file of %d bytes with the checksum %08x", info.Size(), checksum.Sum32()), nil
}
