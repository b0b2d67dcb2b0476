"""Elementwise statements. Given `x` and the suffix "_", one writes into x in place."""

import functools
import math

import torch

from program import EXACT, INTEGERS, POINTWISE, SUMMED, Variable, lua, weight

ANYWHERE = (-math.inf, math.inf)
EXACT_UNARY = "neg abs sign floor ceil round trunc relu logical_not square".split()
UNARY = {
    **dict.fromkeys("exp expm1 erf sin cos tan atan sinh cosh asinh tanh sigmoid".split(), ANYWHERE),
    **dict.fromkeys("sqrt rsqrt log log2 log10 log1p reciprocal".split(), (0, math.inf)),
    **dict.fromkeys("asin acos atanh".split(), (-1, 1)),
    "acosh": (1, math.inf),
}
COMPARISONS = "eq ne lt le gt ge".split()


def with_tensors(function):
    """For a function of PyTorch's that takes no number where grain's does."""

    def reference(*operands):
        dtype = torch.result_type(*operands)
        return function(*(x if torch.is_tensor(x) else torch.tensor(x, dtype=dtype) for x in operands))

    return reference


def by_value(p, function, suffix):
    """PyTorch first wraps a scalar round into a narrow integer dtype; grain takes it at its value."""

    def reference(a, b, *more, **options):
        dtype = functools.reduce(torch.promote_types, [torch.result_type(a, x) for x in (b, *more)])
        scalars = [int(x) for x in (a, b, *more) if dtype in INTEGERS and getattr(x, "ndim", 0) == 0]
        if all(torch.iinfo(dtype).min <= x <= torch.iinfo(dtype).max for x in scalars):
            return function(a, b, *more, **options)
        p.notes["departure"] = "a scalar beyond an integer dtype keeps its value"
        wide = [x.to(torch.int64, copy=True) if torch.is_tensor(x) else x for x in (a, b, *more)]
        result = function(*wide, **options)
        return a.copy_(result) if suffix else result.to(dtype if result.dtype in INTEGERS else result.dtype)

    return reference


@weight(8)
def unary(p, x=None, suffix=""):
    name = p.choice([*EXACT_UNARY, *UNARY])
    low, high = UNARY.get(name, ANYWHERE)
    if not x:
        x = p.pick()
        if (x.low < low or x.high > high) and p.chance(0.8):
            x = p.shaped(x.shape, x.dtype, low, high)
    if name + suffix != "logical_not_" or not x.tensor.requires_grad:
        p.call(name + suffix, x, accuracy=POINTWISE if name in UNARY else EXACT)


@weight(1)
def classify(p):
    p.call(p.choice(["isnan", "isinf", "isfinite"]), p.pick())


def partner(p, x, numbers=0.25, grows=True):
    """A second operand for x."""
    if p.chance(numbers):
        return p.number()
    if grows and p.chance(0.2):
        return p.find(lambda y: y.rank <= 1 or y.shape[-1:] == x.shape[-1:]) or p.new([2, *x.shape[-3:]])
    return p.broadcasting(x.shape, x.dtype if p.chance(0.4) else None)


@weight(10)
def arithmetic(p, x=None, suffix=""):
    name, a = p.choice("add add sub mul mul div remainder pow".split()), x or p.pick()
    b, options = partner(p, a, grows=not suffix), {}
    # PyTorch has no derivative for a power of bools.
    if name == "pow" and (p.chance(0.6) or getattr(b, "dtype", None) == torch.bool):
        b = p.choice([0, 1, 2, 3, 4, 0.5, -0.5, -1, -2, 2.5])
    if name in ("add", "sub") and a.dtype != torch.bool and p.chance(0.2):
        options["alpha"] = p.choice([2, -1, 0.5])
    if not suffix and not isinstance(b, Variable) and p.chance(0.4):
        a, b = b, a
    reference = getattr(torch.Tensor if suffix else torch, name + suffix)
    if name == "remainder" and not isinstance(a, Variable):  # which would have no derivative
        reference = with_tensors(reference)
    p.call(
        name + suffix,
        a,
        b,
        accuracy=SUMMED if options else POINTWISE,
        reference=by_value(p, reference, suffix),
        **options,
    )


@weight(4)
def comparison(p, x=None, suffix=""):
    name, a = p.choice([*COMPARISONS, "logical_and", "logical_or", "logical_xor"]), x or p.pick(floating=0)
    if suffix and a.tensor.requires_grad:  # PyTorch's logic ops would leave it its old gradient
        return
    p.constants = bool(suffix)
    p.call(
        name + suffix,
        a,
        partner(p, a, 0.4 if name in COMPARISONS else 0, not suffix),
        reference=by_value(p, getattr(torch.Tensor, name + suffix), suffix),
    )


@weight(2)
def extreme_of_two(p):
    name, a = p.choice(["maximum", "minimum"]), p.pick()
    p.call(name, a, partner(p, a), reference=by_value(p, with_tensors(getattr(torch, name)), ""))


@weight(1)
def atan2(p):
    a = p.pick()

    def reference(y, x):
        """PyTorch's gradient negates y, even if it is unsigned."""
        return torch.atan2(y if y.is_signed() else y.short(), x)

    p.call("atan2", a, partner(p, a, 0), accuracy=POINTWISE, reference=reference)


@weight(1)
def lerp(p, x=None, suffix=""):
    a = x or p.pick(floating=1)
    share = p.choice([0, 0.25, 0.7, 1, 2]) if p.chance(0.5) else p.broadcasting(a.shape, a.dtype)
    p.call("lerp" + suffix, a, p.broadcasting(a.shape, a.dtype), share, accuracy=SUMMED)


@weight(2)
def clamp(p, x=None, suffix=""):
    x, numbers, keys = x or p.pick(), p.choice([0, 1, 1]), p.choice([["min"], ["max"], ["min", "max"]])

    def clamped(a, *bounds):
        tensors = [a, *filter(torch.is_tensor, bounds)]
        if (
            len(tensors) < 3
            or not (bounds[0] == bounds[1]).any()
            or not any(t.requires_grad for t in tensors)
        ):
            return getattr(a, "clamp" + suffix)(**dict(zip(keys, bounds)))
        p.notes["departure"] = "equal bounds of clamp share the gradient"
        dtype = getattr(a.clone(), "clamp" + suffix)(*bounds).dtype
        result = a.clone().maximum(bounds[0]).minimum(bounds[1]).to(dtype)
        return a.copy_(result) if suffix else result

    p.call(
        "clamp" + suffix,
        x,
        **{key: partner(p, x, numbers, False) for key in keys},
        reference=lambda a, **bounds: by_value(p, clamped, suffix)(a, *bounds.values()),
    )


@weight(2)
def where(p):
    a = p.pick()
    p.call("where", p.broadcasting(a.shape, torch.bool), a, partner(p, a), reference=torch.where)


@weight(1)
def masked_fill(p, x=None, suffix=""):
    x = x or p.pick()
    p.call(
        "masked_fill" + suffix,
        x,
        p.broadcasting(x.shape, torch.bool),
        p.number() if p.chance(0.7) else p.shaped([], x.dtype),
    )


@weight(3)
def convert(p):
    x, dtype = p.pick(floating=0), p.dtype()
    # C leaves it undefined how a float converts to an integer that cannot hold it.
    if x.dtype.is_floating_point and dtype in INTEGERS:
        if not torch.iinfo(dtype).min <= x.low <= x.high <= min(torch.iinfo(dtype).max, 2**62):
            dtype = torch.bool

    def reference(a):
        judging = torch.get_default_dtype() == torch.float64
        return a.to(torch.float64 if judging and dtype.is_floating_point else dtype, copy=dtype != x.dtype)

    p.run("to", f"{x.name}:to({lua(dtype)})", reference, [x])


@weight(1)
def like(p):
    name, x = p.choice(["zeros_like", "ones_like", "full_like", "clone", "detach"]), p.pick()
    p.call(name, x, *[p.number()] * (name == "full_like"))
