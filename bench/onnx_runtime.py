"""ONNX Runtime's side of onnx.lua, as a contender. It answers with the model's path, and writes the inputs."""

import os
import pathlib
import sys

import onnxruntime

import timing

sys.path.append(str(pathlib.Path(__file__).parent.parent / "spec/onnx"))
import published
from tensor_files import save_tensors


def load(name, count, inputs_path):
    path = published.minilm() if name == "MiniLM" else published.resnet(dynamo=False)
    inputs = published.tokens(int(count), 128, is_padded=False) if name == "MiniLM" else published.images(int(count))
    save_tensors(pathlib.Path(inputs_path), inputs)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ["OMP_NUM_THREADS"])
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    session = onnxruntime.InferenceSession(path, options)
    named = dict(zip([value.name for value in session.get_inputs()], inputs))

    def run(times):
        for _ in range(times):
            session.run(None, named)

    return run, path


timing.serve(load)
