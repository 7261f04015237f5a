package nn

import (
	"encoding/json"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/hook"
	"github.com/tenon/tenon/safetensors"
)

// A checkpoint is a safetensors file. The model's tensors have the names that
// Tensors gives, and the optimiser's follow optimizerPrefix. That is format 1.
//
// Format 2 adds the gradients that no step has used yet, each under
// gradientPrefix and its parameter's name. The metadata under lostKey lists, in
// JSON, the parameters whose gradients a failed replay has lost.
const (
	optimizerPrefix = "optimizer/"
	gradientPrefix  = "gradient/"
	versionKey      = "tenon.checkpoint"
	lostKey         = "tenon.lost_gradients"

	plainVersion, gradientsVersion = "1", "2"
)

// Save writes a model's tensors and, unless it is nil, an optimiser's state to a
// file, as [safetensors.Save] does. Between a Backward and the next step, it writes
// the gradients too. For the weights alone, give [Tensors] to [safetensors.Save].
func Save(s *tenon.Scope, path string, model any, optimizer Optimizer) (err error) {
	tensors, _ := checkpointTensors("Save", model, optimizer)
	metadata := map[string]string{versionKey: plainVersion}
	s.Infer(func(s *tenon.Scope) {
		var lost []string
		names, parameters := namedParameters(model)
		for i, p := range parameters {
			switch g := hook.GradientOf(s, p); {
			case g.Lost:
				lost = append(lost, names[i])
			case g.Value != nil:
				addTensor("Save", tensors, gradientPrefix+names[i], g.Value.(*tenon.Tensor))
				metadata[versionKey] = gradientsVersion
			}
		}
		if lost != nil {
			text, _ := json.Marshal(lost) // Strings always encode.
			metadata[versionKey], metadata[lostKey] = gradientsVersion, string(text)
		}
		err = safetensors.Save(s, path, tensors, metadata)
	})
	return err
}

// checkpointTensors returns the tensors of a model and an optimiser, and which of them a file may lack, by name.
func checkpointTensors(caller string, model any, optimizer Optimizer) (tensors map[string]*tenon.Tensor, optional map[string]bool) {
	w := walkModel(model)
	if len(w.found) == 0 {
		fail(caller, tenon.ErrArgument, "the model has no tensors")
	}
	if optimizer != nil {
		for name, t := range optimizer.State() {
			addTensor(caller, w.found, optimizerPrefix+name, t)
		}
	}
	return w.found, w.optional
}

func addTensor(caller string, tensors map[string]*tenon.Tensor, name string, t *tenon.Tensor) {
	if tensors[name] != nil {
		fail(caller, tenon.ErrArgument, "the model has a tensor called %q, and a checkpoint needs that name; give it an `nn` tag", name)
	}
	tensors[name] = t
}
