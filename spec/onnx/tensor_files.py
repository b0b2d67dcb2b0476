"""Lists of arrays as safetensors files, in which their names count from 1. NumPy's own files lack bfloat16."""

import json

import numpy as np
import onnx

# By ONNX's number for the type.
DTYPES = {1: "F32", 2: "U8", 3: "I8", 5: "I16", 6: "I32", 7: "I64", 9: "BOOL", 10: "F16", 11: "F64", 16: "BF16"}
NUMPY = {name: onnx.helper.tensor_dtype_to_np_dtype(number) for number, name in DTYPES.items()}


def save_tensors(path, arrays):
    header, data = {}, b""
    for i, x in enumerate(arrays, 1):
        name = DTYPES[onnx.helper.np_dtype_to_tensor_dtype(x.dtype)]
        header[f"x{i}"] = {"dtype": name, "shape": x.shape, "data_offsets": [len(data), len(data) + x.nbytes]}
        data += x.tobytes()
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


def load_tensors(path):
    content = path.read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    header, data = json.loads(content[8:start]), content[start:]
    entries = [header[f"x{i}"] for i in range(1, len(header.keys() - {"__metadata__"}) + 1)]
    return [np.frombuffer(data[slice(*e["data_offsets"])], NUMPY[e["dtype"]]).reshape(e["shape"]) for e in entries]
