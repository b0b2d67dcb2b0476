"""Has PyTorch compute the cases that cases.lua prints, into spec/ops/expected/FAMILY.h5.

A file holds the keys, joined by newlines, and one float64 vector. In that, each case is a count of
tensors and then, for each, its dtype's number, rank, shape and values: first the results, then the
gradient of each input that takes one. A count of -1 means that PyTorch refused the case.
"""

import collections
import json
import math
import sys
import warnings

import h5py
import numpy
import torch

DTYPES = [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64,
          torch.float16, torch.bfloat16, torch.float32, torch.float64]
NAMES = {"torch": torch, "F": torch.nn.functional, "math": math}


def tensor(spec, variant):
    dtype = {"index": torch.int64, "mask": torch.bool}.get(spec["kind"])
    dtype = dtype or {"integer": torch.int32, "bool": torch.bool}.get(variant, torch.float64)
    x = torch.tensor(spec["values"], dtype=torch.float64).to(dtype).reshape(spec["shape"])
    return x.requires_grad_(spec["grad"])


def weights(y):
    """The gradient that the harness also feeds back."""
    return ((torch.arange(y.numel()) * 7 % 11 - 4) / 4).reshape(y.shape)


def evaluate(case):
    inputs = [tensor(spec, case["variant"]) for spec in case["inputs"]]
    results = eval(case["torch"], {**NAMES, **dict(zip("abcdefghijklmnop", inputs))})
    results = [results] if torch.is_tensor(results) else list(results)
    leaves = [x for x in inputs if x.requires_grad]
    if not leaves or not any(y.requires_grad for y in results):
        return results
    total = sum((y * weights(y)).sum() for y in results if y.requires_grad)
    return results + list(torch.autograd.grad(total, leaves, materialize_grads=True))


def encode(case):
    try:
        tensors = evaluate(case)
    except Exception:
        if case["variant"] == "float":
            sys.exit(f"{case['torch']} failed: {sys.exc_info()[1]}")
        return [-1]
    numbers = [len(tensors)]
    for x in tensors:
        numbers += [DTYPES.index(x.dtype) + 1, x.dim(), *x.shape, *x.double().flatten().tolist()]
    return numbers


warnings.simplefilter("ignore")
families = collections.defaultdict(dict)
for line in sys.stdin:
    case = json.loads(line)
    families[case["family"]][case["key"]] = encode(case)
for family, cases in families.items():
    with h5py.File(f"spec/ops/expected/{family}.h5", "w") as file:
        keys = numpy.frombuffer("\n".join(cases).encode(), numpy.uint8)
        numbers = numpy.array([number for case in cases.values() for number in case], numpy.float64)
        for name, data in ("keys", keys), ("numbers", numbers):
            file.create_dataset(name, data=data, chunks=data.shape, compression="gzip", track_times=False)
