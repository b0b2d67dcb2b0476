"""Other tools' ONNX models, with inputs for them. PyTorch's exports are made once, and kept with the peer."""

import pathlib
import sys

import huggingface_hub
import numpy as np

KEPT = pathlib.Path(sys.prefix) / "models"
random = np.random.default_rng(0)


def minilm():
    return huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def quantized_minilm():
    return huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")


def tokens(rows, length, is_padded=True):
    lengths = random.integers(length // 2, length + 1, (rows, 1)) if is_padded else np.full((rows, 1), length)
    ids = random.integers(1000, 20000, (rows, length))
    return [ids, (np.arange(length) < lengths).astype(np.int64), np.zeros_like(ids)]


def piper():
    return huggingface_hub.hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")


def phonemes(length):
    """The scales are those of the noise, the durations, and the durations' noise."""
    return [random.integers(1, 100, (1, length)), np.array([length]), np.array([0, 1, 0], np.float32)]


def exported(name, make, example, axes, dynamo):
    """PyTorch has two exporters, which write very different graphs."""
    path = KEPT / f"{name}-{'dynamo' if dynamo else 'torchscript'}.onnx"
    if not path.exists():
        import torch

        KEPT.mkdir(exist_ok=True)
        torch.manual_seed(0)
        free = {axis: f"axis{axis}" for axis in axes}
        options = {"dynamic_shapes": [free], "verbose": False} if dynamo else {"dynamic_axes": {"x": free}}
        torch.onnx.export(make().eval(), (torch.from_numpy(example),), path, input_names=["x"], dynamo=dynamo, **options)
    return path


def resnet(dynamo=True):
    def make():
        import transformers

        return transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-50")

    return exported("resnet", make, *images(2), [0], dynamo)


def images(count):
    return [random.standard_normal((count, 3, 224, 224), np.float32)]


def lstm(dynamo=True):
    def make():
        import torch

        return torch.nn.LSTM(32, 64, num_layers=2, bidirectional=True, batch_first=True)

    return exported("lstm", make, *sequences(2, 9), [0] if dynamo else [0, 1], dynamo)


def sequences(count, length):
    return [random.standard_normal((count, length, 32), np.float32)]
