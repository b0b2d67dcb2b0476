"""Records what torch.autocast does, in expected.h5, for autocast_spec.lua.

Dtypes follow PyTorch's rules for CUDA, which fake tensors show without a device. Values come from
the CPU, for a network in which the two devices' rules agree.
"""

import h5py
import torch
import torch.nn.functional as F
from torch._subclasses.fake_tensor import FakeTensorMode

# Each takes a 4x4 matrix and a 1x4x4 signal.
CALLS = {
    "matmul": lambda x, s: x @ x, "mm": lambda x, s: x.mm(x), "bmm": lambda x, s: s.bmm(s),
    "mv": lambda x, s: x.mv(x.diag()), "dot": lambda x, s: x.diag().dot(x.diag()),
    "linear": lambda x, s: F.linear(x, x), "einsum": lambda x, s: torch.einsum("ij,jk->ik", x, x),
    "conv1d": lambda x, s: F.conv1d(s, s), "prelu": lambda x, s: F.prelu(x, x.diag()),
    "conv_transpose1d": lambda x, s: F.conv_transpose1d(s, s.transpose(0, 1)),
    "pow": lambda x, s: x ** 2, "softmax": lambda x, s: x.softmax(-1),
    "log_softmax": lambda x, s: x.log_softmax(-1), "logsumexp": lambda x, s: x.logsumexp(0),
    "cumsum": lambda x, s: x.cumsum(0), "cumprod": lambda x, s: x.cumprod(0),
    "layer_norm": lambda x, s: F.layer_norm(x, [4]), "rms_norm": lambda x, s: F.rms_norm(x, [4]),
    "group_norm": lambda x, s: F.group_norm(s, 2),
    "scaled_dot_product_attention": lambda x, s: F.scaled_dot_product_attention(s, s, s),
}
for name in "acos asin cosh exp expm1 log log10 log1p log2 reciprocal rsqrt sinh tan " \
            "sum prod norm mean var sqrt sin tanh sigmoid relu".split():
    CALLS[name] = lambda x, s, name=name: getattr(torch, name)(x)
for name in "softplus gelu normalize".split():
    CALLS[name] = lambda x, s, name=name: getattr(F, name)(x)
for name in "mse_loss l1_loss huber_loss smooth_l1_loss cosine_similarity cross_entropy " \
            "binary_cross_entropy_with_logits".split():
    CALLS[name] = lambda x, s, name=name: getattr(F, name)(x, x)


def result_bits(call, dtype):
    with FakeTensorMode():
        x, s = (torch.empty(shape, dtype=dtype, device="cuda") for shape in ((4, 4), (1, 4, 4)))
        torch.set_autocast_dtype("cuda", torch.bfloat16)
        torch.set_autocast_enabled("cuda", True)
        bits = torch.finfo(call(x, s).dtype).bits
        torch.set_autocast_enabled("cuda", False)
        return bits


def network(dtype):
    torch.manual_seed(1)
    shapes = {"x": (3, 2, 6), "kernel": (4, 2, 3), "weight": (16, 5), "bias": (5,)}
    p = {name: (torch.randn(shape) / 2).requires_grad_() for name, shape in shapes.items()}
    with torch.autocast("cpu", dtype):
        logits = F.linear(F.conv1d(p["x"], p["kernel"]).relu().flatten(1), p["weight"].t(), p["bias"])
        loss = F.cross_entropy(logits, torch.tensor([0, 4, 2]))
    loss.backward()
    return {**p, **{name + "_grad": p[name].grad for name in p}, "logits": logits, "loss": loss}


with h5py.File("spec/autocast/expected.h5", "w") as file:
    for name, call in CALLS.items():
        bits = [result_bits(call, dtype) for dtype in (torch.bfloat16, torch.float32, torch.float64)]
        file.create_dataset("bits_" + name, data=bits, dtype="int32", track_times=False)
    for dtype in "bfloat16", "float16":
        for name, value in network(getattr(torch, dtype)).items():
            file.create_dataset(f"{dtype}_{name}", data=value.tolist(), dtype="float32", track_times=False)
