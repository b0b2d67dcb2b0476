"""Runs published ONNX models, and PyTorch's exports, in grain and in ONNX Runtime.

Usage: scripts/compare-onnx models [PATTERN]
"""

import pathlib
import re
import subprocess
import sys
import tempfile

import numpy as np
import onnxruntime

import published
from tensor_files import load_tensors, save_tensors

TOLERANCE = 1e-3

CASES = {
    "MiniLM": (published.minilm, published.tokens(3, 40)),
    "Piper": (published.piper, published.phonemes(30)),
    "ResNet-50, dynamo": (published.resnet, published.images(3)),
    "ResNet-50, TorchScript": (lambda: published.resnet(dynamo=False), published.images(1)),
    "LSTM, dynamo": (published.lstm, published.sequences(3, 9)),
    "LSTM, TorchScript": (lambda: published.lstm(dynamo=False), published.sequences(5, 17)),
}


def largest_difference(path, inputs, folder):
    session = onnxruntime.InferenceSession(path)
    wanted = session.run(None, dict(zip([value.name for value in session.get_inputs()], inputs)))
    for file in pathlib.Path(path).parent.glob(pathlib.Path(path).name + "*"):
        (folder / file.name).symlink_to(file)
    stem = folder / pathlib.Path(path).stem
    save_tensors(stem.with_suffix(".in.safetensors"), inputs)
    subprocess.run(["luajit", pathlib.Path(__file__).with_name("run_models.lua")], input=str(stem), text=True, check=True)
    if stem.with_suffix(".error").exists():
        sys.exit(stem.with_suffix(".error").read_text())
    pairs = zip(load_tensors(stem.with_suffix(".out.safetensors")), wanted, strict=True)
    return np.max([np.abs(a - b).max() if a.shape == b.shape else np.inf for a, b in pairs])


agree = True
for name, (fetch, inputs) in CASES.items():
    if re.search("".join(sys.argv[1:]), name):
        with tempfile.TemporaryDirectory() as scratch:
            difference = largest_difference(fetch(), inputs, pathlib.Path(scratch))
        print(f"{name}: within {difference:.1e}")
        agree &= difference <= TOLERANCE
sys.exit(not agree)
