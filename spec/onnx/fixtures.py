"""Writes the small models in fixtures/, each with inputs and with ONNX Runtime's outputs.

Usage: scripts/setup onnx && .tools/onnx/bin/python spec/onnx/fixtures.py
"""

import pathlib

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import torch
from onnxruntime import quantization
from torch import nn
from torch.nn import functional as F

from tensor_files import save_tensors

FOLDER = pathlib.Path(__file__).with_name("fixtures")
random = np.random.default_rng(0)
torch.manual_seed(0)


def floats(*shape):
    return random.standard_normal(shape, np.float32)


def record(name, *inputs):
    """Without its own fusions, ONNX Runtime follows the operators as they are written."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(FOLDER / f"{name}.onnx", options)
    save_tensors(FOLDER / f"{name}.in.safetensors", inputs)
    save_tensors(FOLDER / f"{name}.out.safetensors", session.run(None, dict(zip([x.name for x in session.get_inputs()], inputs))))


def export(name, model, examples, axes, opset=None, external_data=False):
    """An opset chooses PyTorch's older exporter. The newer one's notes name the paths of this machine, so they go."""
    path, names, free = FOLDER / f"{name}.onnx", ["x", "mask"][: len(examples)], {axis: f"axis{axis}" for axis in axes}
    examples = tuple(map(torch.from_numpy, examples))
    if opset:
        torch.onnx.export(model.eval(), examples, path, input_names=names, dynamo=False, opset_version=opset, dynamic_axes=dict.fromkeys(names, free))
        return
    proto = torch.onnx.export(model.eval(), examples, input_names=names, dynamic_shapes=[free] * len(names), verbose=False).model_proto
    graph = proto.graph
    for holder in [graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer]:
        del holder.metadata_props[:]
    path.with_suffix(".onnx.data").unlink(missing_ok=True)
    onnx.save(proto, path, save_as_external_data=external_data, location=path.name + ".data", size_threshold=200)


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.norm = nn.Embedding(20, 32), nn.LayerNorm(32)
        self.qkv, self.head = nn.Linear(32, 24), nn.Linear(8, 3)
        self.is_fused = False
        nn.init.normal_(self.norm.weight), nn.init.normal_(self.norm.bias)

    def forward(self, x, mask):
        q, k, v = self.qkv(self.norm(self.embedding(x))).view(*x.shape, 6, 4).transpose(1, 2).split(2, 1)
        bias = (1 - mask[:, None, None].float()) * -10000
        if self.is_fused:
            y = F.scaled_dot_product_attention(q, k, v, bias)
        else:
            y = (q @ k.transpose(-1, -2) / 2 + bias).softmax(-1) @ v
        return self.head(F.gelu(y.transpose(1, 2).flatten(2)))


def tokens(rows, length):
    return random.integers(0, 20, (rows, length)), (np.arange(length) <= np.arange(rows)[:, None] + 2).astype(np.int64)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.gru, self.rnn = nn.LSTM(3, 4, bidirectional=True), nn.GRU(8, 4), nn.RNN(4, 2, nonlinearity="relu")

    def forward(self, x):
        y, (_, cells) = self.lstm(x)
        return self.rnn(self.gru(y)[0])[0], cells


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.third = nn.Conv2d(2, 2, 3, padding=1), nn.Conv2d(2, 2, 1, bias=False), nn.Conv2d(2, 4, 2, 2, groups=2)

    def forward(self, x):
        y = (x + self.second(self.first(x).relu())).relu()
        return (self.third(y) + y.mean()).relu()


class Images(quantization.CalibrationDataReader):
    def __init__(self):
        self.batches = iter([{"x": floats(16, 2, 8, 8)}])

    def get_next(self):
        return next(self.batches, None)


encoder, given = Encoder(), tokens(3, 7)
export("encoder11", encoder, tokens(2, 5), [0, 1], opset=11)
encoder.is_fused = True
export("encoder", encoder, tokens(2, 5), [0, 1])
# On AVX2, ONNX Runtime's sums saturate unless the weights have a reduced range.
quantization.quantize_dynamic(FOLDER / "encoder11.onnx", FOLDER / "encoder-int8.onnx", reduce_range=True)
for name in "encoder11", "encoder", "encoder-int8":
    record(name, *given)
encoder(*map(torch.from_numpy, given)).square().sum().backward()
save_tensors(FOLDER / "encoder.gradients.safetensors", [x.grad.numpy() for x in (encoder.qkv.weight, encoder.norm.bias, encoder.embedding.weight)])

convnet = nn.Sequential(
    nn.Conv2d(2, 4, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.BatchNorm2d(4), nn.ConvTranspose2d(4, 4, 3, 2, groups=2),
    nn.GroupNorm(2, 4), nn.SiLU(), nn.Upsample(scale_factor=1.5, mode="bilinear"), nn.ReflectionPad2d(1),
    nn.AvgPool2d(3, 2, ceil_mode=True), nn.PixelShuffle(2), nn.Flatten(), nn.Linear(196, 3), nn.LogSoftmax(1),
)
convnet(torch.randn(4, 2, 8, 8) + 1)  # moves the running statistics
export("convnet", convnet, [floats(2, 2, 8, 8)], [0], external_data=True)
record("convnet", floats(3, 2, 8, 8))

export("classifier", nn.Sequential(nn.Conv2d(2, 4, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(36, 3)), [floats(2, 2, 8, 8)], [0], opset=13)
record("classifier", floats(3, 2, 8, 8))
for name, form in ("classifier-qdq", quantization.QuantFormat.QDQ), ("classifier-qlinear", quantization.QuantFormat.QOperator):
    chosen = None if name.endswith("qdq") else ["Conv"]  # the other layers would need Microsoft's own operators
    quantization.quantize_static(FOLDER / "classifier.onnx", FOLDER / f"{name}.onnx", Images(), form, chosen, per_channel=True, reduce_range=True)
    record(name, floats(3, 2, 8, 8))

export("residual", Residual(), [floats(2, 2, 6, 6)], [0], opset=17)
record("residual", floats(3, 2, 6, 6))

export("recurrent", Recurrent(), [floats(4, 1, 3)], [0, 1], opset=17)
record("recurrent", floats(6, 2, 3))

for source in sorted(FOLDER.glob("*.onnxtxt")):
    model = onnx.parser.parse_model(source.read_text())
    onnx.save(model, source.with_suffix(".onnx"))
    record(source.stem, floats(2, 4, 4))
