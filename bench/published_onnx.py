"""ONNX Runtime's side of published.lua, as a contender."""

import os

import huggingface_hub
import numpy as np
import onnxruntime

import timing
from published_inputs import batch_of, contender


def load(_job, _name, repository, rows, length):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ["OMP_NUM_THREADS"])
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    path = huggingface_hub.hf_hub_download(repository, "onnx/model.onnx")
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    ids, mask = batch_of(int(rows), int(length))
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    real = mask[..., None].astype(np.float32)

    def embed():
        (states,) = session.run(["last_hidden_state"], inputs)
        states *= real
        return states

    return contender(embed)


timing.serve(load)
