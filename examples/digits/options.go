package main

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
)

type options struct {
	mnist, device           string
	checkpoint, resume, png string
	epochs                  int
	seed                    uint64
	json                    bool
}

func parseOptions(flags *flag.FlagSet, args []string) (o options, err error) {
	flags.StringVar(&o.mnist, "mnist", "", "train on the MNIST IDX files in this `folder`, gzipped or not, in place of the built-in 8×8 digits")
	flags.StringVar(&o.device, "device", "auto", "auto, cpu, cuda or cuda:N")
	flags.IntVar(&o.epochs, "epochs", 0, "passes over the data, in all (default 30, or 2 for MNIST)")
	flags.Uint64Var(&o.seed, "seed", 1, "seed for the weights and the order of the batches")
	flags.StringVar(&o.checkpoint, "checkpoint", "", "write the weights and the optimiser's state to this safetensors `file`")
	flags.StringVar(&o.resume, "resume", "", "continue from this checkpoint `file`")
	flags.StringVar(&o.png, "png", "", "draw held-out digits with their predictions to this `file`")
	flags.BoolVar(&o.json, "json", false, "end with a line of JSON: accuracy, accuracy_u4, seconds, device and ranks")
	if err := flags.Parse(args); err != nil {
		return o, err
	}
	given := false
	flags.Visit(func(f *flag.Flag) { given = given || f.Name == "epochs" })
	switch {
	case flags.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q; see --help", flags.Arg(0))
	case o.epochs < 0:
		return o, fmt.Errorf("--epochs must not be negative, but is %d", o.epochs)
	case !given && o.mnist != "":
		o.epochs = 2
	case !given:
		o.epochs = 30
	}
	// A typing slip should show now, and not after the training.
	for _, path := range []string{o.checkpoint, o.png} {
		if _, err := os.Stat(filepath.Dir(path)); err != nil {
			return o, fmt.Errorf("cannot write %s: %w", path, err)
		}
	}
	return o, nil
}
