"""Makes spec/exchange/fixtures/, with PyTorch, NumPy and safetensors, from the repository's root.

    python spec/exchange/fixtures.py          writes the files that the specs read
    python spec/exchange/fixtures.py check    has those three read what grain writes
"""

import io
import subprocess
import sys
import tempfile
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import save_file as save_arrays
from safetensors.torch import load_file, save_file, save_model
from torch import nn

import torch7_fixtures

FOLDER = Path("spec/exchange/fixtures")
DTYPES = "bool uint8 int8 int16 int32 int64 float16 float32 float64".split()


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(4, 4), nn.Linear(4, 4, bias=False)
        self.head.weight = self.embedding.weight

    def forward(self, x):
        return self.head(self.embedding(x.argmax(-1)))


class Listed(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(nn.Sequential(nn.Linear(4, 4), nn.Tanh()) for _ in range(2))
        self.mix = nn.Parameter(torch.ones(4, 4))
        self.register_buffer("shift", torch.ones(4))

    def forward(self, x):
        return self.blocks[1](self.blocks[0](x)) @ self.mix + self.shift


def first(module, x):
    return module(x)[0]


SEQUENCE, IMAGE, DEEP = (2, 3, 4), (2, 4, 5, 5), dict(num_layers=2, bidirectional=True, batch_first=True)

# models.lua has grain's counterparts. Each is a module, its input's shape, and perhaps how to call it.
MODELS = {
    "linear": (nn.Linear(4, 3), SEQUENCE),
    "square": (nn.Linear(4, 4), SEQUENCE),
    "conv": (nn.Sequential(nn.Conv2d(4, 4, (3, 2), groups=2), nn.ConvTranspose2d(4, 4, 2, stride=2)), IMAGE),
    "flipped": (nn.Conv2d(4, 2, (3, 2)), IMAGE),
    "norms": (nn.Sequential(
        nn.BatchNorm2d(4), nn.PReLU(4), nn.GroupNorm(2, 4), nn.LayerNorm(5), nn.RMSNorm(5, eps=1e-5),
        nn.InstanceNorm2d(4, affine=True, track_running_stats=True)), IMAGE),
    "lstm": (nn.LSTM(4, 2, **DEEP), SEQUENCE, first),
    "gru": (nn.GRU(4, 2, **DEEP), SEQUENCE, first),
    "rnn": (nn.RNN(4, 4, bias=False, batch_first=True), SEQUENCE, first),
    "cell": (nn.LSTMCell(4, 1), (2, 4), first),
    "attention": (nn.MultiheadAttention(4, 2, batch_first=True), SEQUENCE, lambda m, x: m(x, x, x)[0]),
    "cross_attention": (nn.MultiheadAttention(4, 2, kdim=3, vdim=2, batch_first=True), SEQUENCE,
                        lambda m, x: m(x, x[..., :3], x[..., :2])[0]),
    "transformer": (nn.Sequential(
        nn.TransformerEncoderLayer(4, 2, 4, 0, "gelu", batch_first=True, norm_first=True),
        nn.TransformerEncoderLayer(4, 2, 6, 0, batch_first=True, bias=False)), SEQUENCE),
    "sequential": (nn.Sequential(
        nn.Linear(4, 4), nn.ReLU(), nn.Sequential(nn.Dropout(), nn.Linear(4, 4)), nn.Linear(4, 2)), SEQUENCE),
    "listed": (Listed(), SEQUENCE),
    "tied": (Tied(), SEQUENCE),
}


def output(name, x):
    module, _, *call = MODELS[name]
    with torch.no_grad():
        return call[0](module.eval(), x) if call else module.eval()(x)


def write_models():
    expected = {}
    for name, (module, shape, *_) in MODELS.items():
        state = module.state_dict()
        for key, value in state.items():
            if value.is_floating_point():
                value.uniform_(0.5 if key.endswith("running_var") else -1, 1)
        save_file({key: value.clone() for key, value in state.items()}, FOLDER / f"{name}.safetensors")
        x = torch.randn(shape)
        expected[f"{name}.x"], expected[f"{name}.y"] = x.numpy(), output(name, x).numpy()
    np.savez_compressed(FOLDER / "outputs.npz", **expected)


def write_arrays():
    counts = np.arange(6).reshape(2, 3)
    arrays = {name: counts.astype(name) for name in DTYPES}
    arrays |= {f"uint{bits}": np.array([1, 2 ** min(bits, 53) - 1], f"uint{bits}") for bits in (16, 32, 64)}
    arrays |= {"scalar": np.array(2.5, "float32"), "empty": np.zeros((0, 3), "float32")}
    save_arrays(arrays, FOLDER / "dtypes.safetensors", {"note": "not a tensor"})
    save_file({"x": torch.tensor([1.5, -2.0 ** 100]).bfloat16()}, FOLDER / "bfloat16.safetensors")
    np.savez(FOLDER / "dtypes.npz", **arrays)
    swapped = {name: x.astype(x.dtype.newbyteorder(">"), order="F") for name, x in arrays.items()}
    np.savez_compressed(FOLDER / "big_endian_fortran.npz", **swapped)
    np.save(FOLDER / "float32.npy", arrays["float32"])
    fields = np.dtype([("flag", "?"), ("id", ">u2"), ("point", "<f8", (2,))], align=True)
    records = np.zeros(2, fields)
    records[:] = [(True, 7, (1, 2)), (False, 65535, (3, 4))]
    np.save(FOLDER / "records.npy", records)
    np.savez(FOLDER / "mixed.npz", x=counts, names=np.array(["cat", "dog"]), records=records)
    with open(FOLDER / "version2.npy", "wb") as file:
        np.lib.format.write_array(file, counts, version=(2, 0))


def write_pickles():
    def both(value, name, **options):
        torch.save(value, FOLDER / f"{name}.pt", **options)
        torch.save(value, FOLDER / f"{name}_legacy.pt", _use_new_zipfile_serialization=False, **options)

    torch.save({"x": torch.ones(1)}, FOLDER / "zipped.pt")
    torch.save({"x": torch.ones(1)}, FOLDER / "old.pt", _use_new_zipfile_serialization=False)
    both(load_file(FOLDER / "dtypes.safetensors"), "dtypes")
    torch.save(load_file(FOLDER / "float8.safetensors"), FOLDER / "float8.pt")
    both(load_file(FOLDER / "sequential.safetensors"), "sequential")

    base, noted = torch.arange(24.0), torch.ones(2, dtype=torch.bfloat16)
    noted.note = "left out"
    views = {"base": base, "turned": base.view(4, 6).t(), "stepped": base[3::7], "wide": base[5:7].expand(3, 2)}
    checkpoint = {
        "views": nn.ParameterDict(views).state_dict(),
        "parameter": nn.Parameter(torch.tensor([1.5])),
        "noted": noted,
        "state": {0: {"step": 70000}},
        "values": [-3, 2**40, -(2**40), 0.1, float("-inf"), True, "é", b"\xff\0", (1, 2), None, {7}],
        "others": [torch.Size([2, 3]), torch.float16, torch.device("cuda", 1), Counter([5, 5])],
    }
    both(checkpoint, "checkpoint")
    torch.save(checkpoint, FOLDER / "protocol4.pt", pickle_protocol=4)
    with zipfile.ZipFile(FOLDER / "checkpoint.pt") as stored:
        with zipfile.ZipFile(FOLDER / "deflated.pt", "w", zipfile.ZIP_DEFLATED) as deflated:
            for name in stored.namelist():
                deflated.writestr(name, stored.read(name))
    torch.save(nn.ReLU(), FOLDER / "module.pt")


def write_as_published():
    model = MODELS["sequential"][0]
    wrapped = nn.DataParallel(torch.compile(model))
    save_file({k: v.clone() for k, v in wrapped.state_dict().items()}, FOLDER / "wrapped.safetensors")
    save_model(MODELS["tied"][0], str(FOLDER / "aliased.safetensors"))
    codes, floats = torch.arange(256, dtype=torch.uint8), {}
    for name in "e4m3fn e5m2 e4m3fnuz e5m2fnuz e8m0fnu".split():
        floats[name] = codes.clone().view(getattr(torch, "float8_" + name))
        floats[name + ".exact"] = floats[name].float()
    save_file(floats, FOLDER / "float8.safetensors")


def check(folder):
    subprocess.run(["scripts/grain", "spec/exchange/for_python.lua", folder], check=True)
    results = np.load(f"{folder}/outputs.npz")
    for name, (module, *_) in MODELS.items():
        module.load_state_dict(load_file(f"{folder}/{name}.safetensors"), strict=True)
        x, y = (torch.from_numpy(results[f"{name}.{part}"]) for part in "xy")
        torch.testing.assert_close(output(name, x), y)
        print(f"{name}: largest difference {(output(name, x) - y).abs().max():.1e}")
    assert zipfile.ZipFile(f"{folder}/dtypes.npz").testzip() is None
    for arrays in np.load(f"{folder}/dtypes.npz"), load_file(f"{folder}/dtypes.safetensors"):
        for name in DTYPES:
            expected = np.arange(6).reshape(2, 3).astype(name).T
            np.testing.assert_array_equal(np.asarray(arrays[name]), expected, strict=True)
    np.save(expected := io.BytesIO(), np.arange(3))
    assert Path(f"{folder}/range.npy").read_bytes() == expected.getvalue()
    assert not np.load(f"{folder}/nothing.npz").files
    print("NumPy and safetensors read every dtype")


if sys.argv[1:] == ["check"]:
    with tempfile.TemporaryDirectory() as scratch:
        check(scratch)
else:
    torch.manual_seed(0)
    FOLDER.mkdir(exist_ok=True)
    write_models()
    write_arrays()
    write_as_published()
    write_pickles()
    torch7_fixtures.write(FOLDER)
