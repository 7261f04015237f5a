"""Writes PyTorch's recurrent layers, with their results and gradients, for recurrent_test.go."""

from pathlib import Path

import torch
from safetensors.torch import save_file
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

torch.manual_seed(0)
model = torch.nn.ModuleDict(
    {
        "lstm": torch.nn.LSTM(3, 2, num_layers=2, bidirectional=True, batch_first=True),
        "gru": torch.nn.GRU(4, 3, num_layers=2, bias=False),
        "rnn": torch.nn.RNN(3, 2, nonlinearity="relu", bidirectional=True),
    }
)
save_file(model.state_dict(), Path(__file__).with_name("recurrent_weights.safetensors"))

x, hidden, cell = torch.randn(3, 5, 3), torch.randn(4, 3, 2), torch.randn(4, 3, 2)
packed = pack_padded_sequence(x, torch.tensor([2, 5, 3]), batch_first=True, enforce_sorted=False)
packed, (lstm_hidden, lstm_cell) = model["lstm"](packed, (hidden, cell))
lstm_y = pad_packed_sequence(packed, batch_first=True)[0]
gru_y, gru_hidden = model["gru"](lstm_y)
rnn_y, rnn_hidden = model["rnn"](gru_y)
results = [lstm_y, lstm_hidden, lstm_cell, gru_y, gru_hidden, rnn_y, rnn_hidden]
torch.stack([(result * result).sum() for result in results]).sum().backward()

tensors = {"x": x, "hidden": hidden, "cell": cell}
tensors |= {f"result{i}": result for i, result in enumerate(results)}
tensors |= {name: p.grad for name, p in model.named_parameters() if p.grad is not None}
save_file(
    {name: t.detach().contiguous() for name, t in tensors.items()},
    Path(__file__).with_name("recurrent_results.safetensors"),
)
