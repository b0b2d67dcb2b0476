"""Checks what grain.onnx.export writes with onnx.checker, and runs it in ONNX Runtime at several sizes.

Usage: scripts/compare-onnx exports [PATTERN]

The Lua pattern picks among "model NAME", "published NAME" and "op NAME". The last are the rows of the op table.
"""

import collections
import json
import pathlib
import subprocess
import sys
import tempfile

import numpy as np
import onnx
import onnxruntime

from tensor_files import load_tensors

TOLERANCE = 1e-4  # relative to an output's largest value


def difference(given, wanted):
    if (given.shape, given.dtype) != (wanted.shape, wanted.dtype):
        return np.inf
    a, b = given.astype(np.float64), wanted.astype(np.float64)
    same = (a == b) | (np.isnan(a) & np.isnan(b))
    scale = max(np.abs(b[np.isfinite(b)]).max(initial=0), 1)
    return np.nan_to_num(np.abs(a[~same] - b[~same]), nan=np.inf).max(initial=0) / scale


def verdict(path):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    try:
        onnx.checker.check_model(path, full_check=True)
    except Exception as error:
        return "invalid", str(error)
    worst = 0
    for inputs in sorted(path.parent.glob(f"{path.stem}.*.in.safetensors")):
        given, wanted = load_tensors(inputs), load_tensors(inputs.with_name(inputs.name.replace(".in.", ".out.")))
        try:
            session = onnxruntime.InferenceSession(path, options)
            found = session.run(None, dict(zip([value.name for value in session.get_inputs()], given)))
        except Exception as error:
            return "failed in ONNX Runtime", f"at {[x.shape for x in given]}: {error}"
        worst = max(worst, *(difference(a, b) for a, b in zip(found, wanted, strict=True)))
        if worst > TOLERANCE:
            return "wrong", f"by {worst:.1e} at {[x.shape for x in given]}"
    return "passed", f"within {worst:.1e}"


with tempfile.TemporaryDirectory() as scratch:
    subprocess.run(["luajit", pathlib.Path(__file__).with_name("write_exports.lua"), scratch, *sys.argv[1:]], check=True)
    folder = pathlib.Path(scratch)
    outcomes = {path.stem: ("refused", path.read_text()) for path in folder.glob("*.error")}
    outcomes |= {path.stem: verdict(path) for path in folder.glob("*.onnx")}
for name, (outcome, detail) in sorted(outcomes.items()):
    if outcome != "passed" or "_" not in name:
        print(outcome, name, detail)
counts = collections.Counter(outcome for outcome, _ in outcomes.values())
print(json.dumps(counts))
sys.exit(counts["wrong"] + counts["invalid"] > 0)
