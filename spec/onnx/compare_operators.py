"""Runs the onnx package's operator cases in grain and in ONNX Runtime, and counts the outcomes.

Usage: scripts/compare-onnx operators [PATTERN]

Only cases whose inputs and outputs have grain's dtypes count. A result must have the expected shape and dtype, and
be within the case's own tolerance. A case that draws random numbers passes on neither side.
"""

import collections
import json
import pathlib
import re
import subprocess
import sys
import tempfile
import warnings

import numpy as np
import onnx
import onnxruntime
from onnx.backend.test.case.node import collect_testcases

from tensor_files import DTYPES, load_tensors, save_tensors

RANDOM = re.compile("bernoulli|training_dropout(?!_zero)")


def has_grains_dtypes(case):
    values = list(case.model.graph.input) + list(case.model.graph.output)
    return all(value.type.tensor_type.elem_type in DTYPES for value in values)


def arrays(values):
    return [onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x) for x in values]


def inverse_dft(x, *_):
    y = np.fft.ifft(x[..., 0] + 1j * x[..., 1], axis=1)
    return np.stack([y.real, y.imag], -1)


def causal_attention(q, k, v):
    weights = np.tril(np.exp(q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1])))
    return weights / weights.sum(-1, keepdims=True) @ v


# In these cases, the stored result is so far from the exact one that the exact one, once rounded, would fail. So both
# sides are held to the formula in float64 instead, with the same tolerance.
FORMULAS = {
    "test_dft_inverse": inverse_dft,
    "test_dft_inverse_opset19": inverse_dft,
    "test_attention_4d_causal_fp16_expanded": causal_attention,
}


def expected_of(case):
    inputs, outputs = map(arrays, case.data_sets[0])
    formula = FORMULAS.get(case.name)
    return [formula(*(x.astype(np.float64) for x in inputs)).astype(outputs[0].dtype)] if formula else outputs


def verdict(case, found):
    expected = expected_of(case)
    if RANDOM.search(case.name):
        return "random", ""
    for i, (wanted, given) in enumerate(zip(expected, found, strict=True), 1):
        if (wanted.shape, wanted.dtype) != (given.shape, given.dtype):
            return "wrong", f"output {i} is {given.dtype} {given.shape}, not {wanted.dtype} {wanted.shape}"
        # The onnx package's own runner allows bfloat16 two units in the last place.
        rtol = max(case.rtol, 2**-6) if wanted.dtype.name == "bfloat16" else case.rtol
        a, b = given.astype(np.float64), wanted.astype(np.float64)
        close = np.isclose(a, b, rtol, case.atol, equal_nan=True) if wanted.dtype.kind not in "iub" else given == wanted
        if not np.all(close):
            return "wrong", f"output {i} has {a[~close][:3]} for {b[~close][:3]}"
    return "passed", ""


def in_onnx_runtime(case):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    try:
        session = onnxruntime.InferenceSession(case.model.SerializeToString(), options)
        names = [value.name for value in session.get_inputs()]
        return verdict(case, session.run(None, dict(zip(names, arrays(case.data_sets[0][0])))))
    except Exception as error:
        return "refused", str(error)


def in_grain(cases, folder):
    for case in cases:
        onnx.save(case.model, folder / f"{case.name}.onnx")
        save_tensors(folder / f"{case.name}.in.safetensors", arrays(case.data_sets[0][0]))
    names = "\n".join(str(folder / case.name) for case in cases)
    subprocess.run(["luajit", pathlib.Path(__file__).with_name("run_models.lua")], input=names, text=True, check=True)
    for case in cases:
        error = folder / f"{case.name}.error"
        if error.exists():
            yield "refused", error.read_text().replace(f"{folder}/{case.name}.onnx: ", "")
        else:
            yield verdict(case, load_tensors(folder / f"{case.name}.out.safetensors"))


warnings.simplefilter("ignore")
cases = [c for c in collect_testcases(None) if has_grains_dtypes(c) and re.search("".join(sys.argv[1:2]), c.name)]
with tempfile.TemporaryDirectory() as scratch:
    ours = list(in_grain(cases, pathlib.Path(scratch)))
for case, (outcome, reason) in zip(cases, ours):
    if outcome != "passed":
        print(outcome, case.name, reason)
print(f"{len(cases)} cases of onnx {onnx.__version__}")
for name, results in (("grain", ours), (f"ONNX Runtime {onnxruntime.__version__}", map(in_onnx_runtime, cases))):
    print(name, json.dumps(collections.Counter(outcome for outcome, _ in results)))
sys.exit(any(outcome == "wrong" for outcome, _ in ours))
