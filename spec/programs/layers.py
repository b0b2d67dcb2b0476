"""Statements of neural networks: activations, norms, convolution, pooling, attention and losses."""

import math

import torch
import torch.nn.functional as F

from program import EXACT, SUMMED, weight


def maybe(p, shape, dtype, **bounds):
    return p.shaped(shape, dtype, **bounds) if p.chance(0.6) else None


def widened(function):
    """For a function that PyTorch lacks for the halves, or has only for row-major tensors."""

    def wide(x):
        half = torch.is_tensor(x) and x.dtype in (torch.float16, torch.bfloat16)
        return x.float() if half else x

    return lambda x, *rest, **options: function(
        wide(x).contiguous(), *rest, **{key: wide(value) for key, value in options.items()}
    ).to(x.dtype)


def image(p):
    """Batch x channels x 1 to 3 spatial axes."""
    rank = p.choice([1, 2, 2, 3])
    found = p.find(lambda x: x.rank == rank + 2 and x.dtype.is_floating_point and min(x.shape[1:]) > 0)
    space = [p.randint(2, [17, 7, 4][rank - 1]) for _ in range(rank)]
    return found or p.new([p.choice([1, 1, 2, 2, 3]), p.size(33 // rank), *space], p.dtype(1))


def per_axis(p, x, *choices):
    return [p.choice(choices) for _ in x.shape[2:]]


# Activations

# A name and its arguments; prelu's are made to measure.
ACTIVATIONS = [
    ("silu", []),
    ("selu", []),
    ("log_sigmoid", []),
    ("gelu", []),
    ("gelu", ["tanh"]),
    ("elu", [0.5]),
    ("leaky_relu", [0.2]),
    ("softplus", []),
    ("softplus", [2, 3.3]),
    ("hardtanh", []),
    ("hardtanh", [0, 2]),
    ("rrelu", []),
    ("prelu", None),
]


def prelu(x, slopes):
    """At 0, PyTorch's own takes one side for its first derivative and the other for its second."""
    return x * torch.where(x > 0, 1, slopes.reshape([-1, *[1] * (x.dim() - 2)] if x.dim() else []))


@weight(4)
def activation(p):
    x = p.pick(floating=1)
    name, arguments = p.choice(ACTIVATIONS)
    if arguments is None:
        arguments = [p.shaped(x.shape[1:2] or [1], x.dtype)]
    references = {
        "log_sigmoid": F.logsigmoid,
        "gelu": lambda a, how="none": F.gelu(a, approximate=how),
        "prelu": prelu if p.twice else F.prelu,
    }
    p.call(name, x, *arguments, accuracy=SUMMED, reference=references.get(name))


@weight(3)
def softmax(p):
    name, x = p.choice(["softmax", "log_softmax"]), p.pick(floating=1)

    def reference(a, dim):
        masked = a.isneginf().all(dim, keepdim=True) if p.wild and a.numel() else None
        if masked is None or not masked.any():
            return getattr(a, name)(dim)
        p.notes["departure"] = "softmax of a row of -inf"
        y = getattr(a.masked_fill(masked, 0), name)(dim)
        return torch.where(masked, a.masked_fill(~masked, 0).exp() if name == "softmax" else a, y)

    p.call(name, x, p.axis(x), accuracy=SUMMED, reference=reference)


# Norms


def norm(p, name, x, leading, shape, *trailing):
    """PyTorch gets a row-major input and always a weight. Otherwise its batch norm can give a wrong
    gradient for a batch of one, and its second derivatives can fail."""

    def reference(a, *rest, eps):
        first, scale, last = rest[: len(leading)], rest[len(leading)], rest[len(leading) + 1 :]
        return getattr(F, name)(
            a.contiguous(), *first, a.new_ones(shape) if scale is None else scale, *last, eps=eps
        )

    affine = [maybe(p, shape, x.dtype) for _ in range(1 if name == "rms_norm" else 2)]
    p.call(
        name, x, *leading, *affine, *trailing, eps=p.choice([1e-3, 0.1]), accuracy=SUMMED, reference=reference
    )


@weight(2)
def over_last_axes(p):
    x, name = p.pick(range(1, 5), 1), p.choice(["layer_norm", "rms_norm"])
    shape = x.shape[-p.randint(1, min(x.rank, 2)) :]
    norm(p, name, x, [shape], shape)


@weight(3)
def by_channel(p):
    x, name = image(p), p.choice("batch_norm batch_norm instance_norm group_norm".split())
    channels = x.shape[1:2]
    if name == "group_norm":
        norm(p, name, x, [p.choice([count for count in range(1, 9) if channels[0] % count == 0])], channels)
    elif name == "batch_norm" and p.chance(0.4):
        norm(p, name, x, [p.shaped(channels, x.dtype, low, grad=False) for low in (-3, 0)], channels, False)
    else:
        norm(p, name, x, [None, None], channels, True)


def cosine(p, a, b, dim, eps):
    """Below `eps`, the gradient of PyTorch's own is not its derivative."""
    a, b = torch.broadcast_tensors(a, b)
    if any((x.norm(dim=dim) <= eps).any() for x in (a, b)):
        p.notes["departure"] = "the cosine of a vector shorter than eps"
        return (F.normalize(a, 2, dim, eps) * F.normalize(b, 2, dim, eps)).sum(dim)
    return F.cosine_similarity(a, b, dim, eps)


@weight(2)
def by_magnitude(p):
    name = p.choice(["normalize", "cosine_similarity", "local_response_norm"])
    x = image(p) if name == "local_response_norm" else p.pick(range(1, 5), 1)
    if name == "normalize":
        p.call(name, x, p.choice([1, 2]), p.axis(x), eps=0.01, accuracy=SUMMED)
    elif name == "cosine_similarity":
        p.call(
            name,
            x,
            p.broadcasting(x.shape, x.dtype),
            p.axis(x),
            0.01,
            accuracy=SUMMED,
            reference=lambda *given: cosine(p, *given),
        )
    else:
        p.call(name, x, p.randint(1, 4), 0.5, accuracy=SUMMED, reference=widened(F.local_response_norm))


# Products and windows


@weight(2)
def linear(p):
    x, outputs = p.pick(range(1, 4), 1), p.size(40)
    p.call(
        "linear",
        x,
        p.shaped([x.shape[-1], outputs], x.dtype),
        maybe(p, [outputs], x.dtype),
        accuracy=SUMMED,
        reference=lambda a, w, b: F.linear(a, w.t(), b),
    )


@weight(1)
def embedding(p):
    table = p.pick([2], 1)
    p.call("embedding", p.indices(p.shape(p.randint(0, 2))[:1], table.shape[0]), table)


@weight(4)
def convolution(p):
    x, transposed = image(p), p.chance(0.3)
    groups = p.choice([1, 1, *(count for count in (2, 3, x.shape[1]) if x.shape[1] % count == 0)])
    each = p.size(17 // groups)
    options = {
        "stride": per_axis(p, x, 1, 1, 2, 3),
        "padding": per_axis(p, x, 0, 1, 1, 2),
        "dilation": per_axis(p, x, 1, 1, 1, 2),
        "groups": groups,
    }
    kernel = per_axis(p, x, 1, 2, 3) if x.rank < 5 else per_axis(p, x, 1, 2)
    if x.rank == 4 and p.chance(0.3):
        kernel, options = [3, 3], {"padding": 1, "groups": groups}
    elif transposed:
        options["output_padding"] = [p.randrange(stride) for stride in options["stride"]]
    shape = [x.shape[1], each] if transposed else [each * groups, x.shape[1] // groups]
    p.call(
        f"conv{'_transpose' * transposed}{x.rank - 2}d",
        x,
        p.shaped(shape + kernel, x.dtype),
        maybe(p, [each * groups], x.dtype),
        accuracy=SUMMED,
        **options,
    )


@weight(4)
def pooling(p):
    x, kind = image(p), p.choice(["max", "avg"])
    name, accuracy = f"{kind}_pool{x.rank - 2}d", EXACT if kind == "max" else SUMMED
    if p.chance(0.1):
        p.call(
            f"global_{kind}_pool",
            x,
            accuracy=accuracy,
            reference=lambda a: a.flatten(2).max(2).values if kind == "max" else a.flatten(2).mean(2),
        )
        return
    if p.chance(0.3):
        p.call("adaptive_" + name, x, per_axis(p, x, 1, 2, 3, 5), accuracy=accuracy)
        return
    kernel = per_axis(p, x, 1, 2, 2, 3)
    extra = {"dilation": per_axis(p, x, 1, 1, 2)} if kind == "max" else {"count_include_pad": p.chance(0.5)}
    p.call(
        name,
        x,
        kernel,
        per_axis(p, x, 1, 2, 3),
        padding=[p.randint(0, size // 2) for size in kernel],
        ceil_mode=p.chance(0.3),
        accuracy=accuracy,
        reference=widened(getattr(F, name)),
        **extra,
    )


@weight(2)
def interpolate(p):
    x = image(p)
    mode = p.choice(
        ["nearest", "area", *{3: ["linear"], 4: ["bilinear", "bicubic"], 5: ["trilinear"]}[x.rank]]
    )
    options = {"align_corners": p.chance(0.5)} if mode not in ("nearest", "area") else {}
    if p.chance(0.5):
        options["size"] = per_axis(p, x, 1, 2, 3, 4, 7)
    else:
        options["scale_factor"] = p.choice([2, 0.5, 1.5, per_axis(p, x, 0.5, 1, 1.5, 2)])
    p.call("interpolate", x, mode=mode, accuracy=SUMMED, **options)


@weight(1)
def attention(p):
    q = p.pick([4], 1)
    causal, batch = p.chance(0.3), q.shape[:2]
    keys = q.shape[2] if causal else p.size(17)
    k, v = p.shaped([*batch, keys, q.shape[3]], q.dtype), p.shaped([*batch, keys, p.size(9)], q.dtype)
    mask = None if causal else maybe(p, [q.shape[2], keys], p.choice([torch.bool, q.dtype]))
    p.call(
        "scaled_dot_product_attention",
        q,
        k,
        v,
        mask,
        causal=causal,
        accuracy=SUMMED,
        reference=lambda *given, causal: F.scaled_dot_product_attention(*given, is_causal=causal),
    )


# Losses

# A name, its options, and the range of its targets.
PAIR_LOSSES = [
    ("mse_loss", {}, -math.inf, math.inf),
    ("l1_loss", {}, -math.inf, math.inf),
    ("huber_loss", {"delta": 0.5}, -math.inf, math.inf),
    ("smooth_l1_loss", {"beta": 2}, -math.inf, math.inf),
    ("binary_cross_entropy", {}, 0, 1),
    ("binary_cross_entropy_with_logits", {}, 0, 1),
    ("kl_div", {}, 0, 1),
    ("kl_div", {"log_target": True}, -3, 0),
]


def reduction(p):
    return p.choice(["mean", "sum", "none"])


@weight(3)
def pair_loss(p):
    name, options, low, high = p.choice(PAIR_LOSSES)
    x = p.pick(floating=1)
    if name == "binary_cross_entropy":
        edge = 0.05 * p.twice  # at 0 and 1 there is no second derivative
        x = p.shaped(x.shape, x.dtype, edge, 1 - edge)
    if "binary" in name and p.chance(0.4):
        key = "pos_weight" if "logits" in name and p.chance(0.5) else "weight"
        options = {key: p.broadcasting(x.shape, x.dtype, low=0, grad=False)}
    p.call(name, x, p.shaped(x.shape, x.dtype, low, high), reduction=reduction(p), accuracy=SUMMED, **options)


@weight(3)
def class_loss(p):
    x, name = p.pick([2], 1), p.choice("cross_entropy cross_entropy nll_loss multi_margin_loss".split())
    labels, options = p.indices(x.shape[:1], x.shape[1]), {"reduction": reduction(p)}
    if p.chance(0.3):
        options["weight"] = p.shaped(x.shape[1:], x.dtype, 0.5, grad=False)
    if name == "cross_entropy" and p.chance(0.3):
        options["label_smoothing"] = 0.25
    if name == "cross_entropy" and p.chance(0.2):
        labels = p.shaped(x.shape, x.dtype, 0, 1)
    elif name != "multi_margin_loss" and p.chance(0.3):
        options["ignore_index"] = 0

    def reference(a, b, **given):
        if name == "multi_margin_loss" and a.numel() == 0 < a.shape[1]:  # PyTorch leaves its result unset
            return a.sum(1) if given["reduction"] == "none" else a.sum()
        if given["reduction"] == "mean" and (b == given.get("ignore_index", -100)).all():
            p.notes["departure"], given["reduction"] = "mean over no labels", "sum"
        return widened(getattr(F, name))(a, b, **given)

    p.call(name, x, labels, accuracy=SUMMED, reference=reference, **options)


@weight(1)
def margin_loss(p):
    x, name = (
        p.pick([2], 1),
        p.choice("hinge_embedding_loss margin_ranking_loss cosine_embedding_loss".split()),
    )
    flags = p.shaped(x.shape[:1] if "cosine" in name else x.shape, torch.bool)
    signs = p.call("where", flags, p.shaped([], torch.int8, 1, 1), -1, reference=torch.where)[0]

    def by_cosine(a, b, target, margin, reduction):
        """PyTorch's own adds 1e-12 to each squared length."""
        cosines = cosine(p, a.double(), b.double(), 1, 1e-8)
        losses = torch.where(target > 0, 1 - cosines, (cosines - margin).relu())
        return (losses if reduction == "none" else getattr(losses, reduction)()).to(a.dtype)

    p.call(
        name,
        x,
        *[] if "hinge" in name else [p.shaped(x.shape, x.dtype)],
        signs,
        0.3,
        reduction=reduction(p),
        accuracy=SUMMED,
        reference=by_cosine if "cosine" in name else None,
    )
