"""Elementwise statements for special functions, integer arithmetic and the composite activations."""

import torch

from program import EXACT, INTEGERS, SUMMED, weight

# The domain of each, in which its gradient is well conditioned.
SPECIAL = {
    "erfc": (-2, 2),
    "erfinv": (-0.9, 0.9),
    "lgamma": (0.25, 9),
    "digamma": (0.25, 9),
    "logit": (0.05, 0.95),
}
SETTINGS = {"celu": [0.5], "softshrink": [0.25], "threshold": [0.5, -1], "nan_to_num": [1, 2, -3]}


@weight(2)
def function(p):
    name = p.choice(
        "exp2 deg2rad rad2deg frac sinc relu6 hardswish hardsigmoid mish softsign".split() + [*SETTINGS]
    )
    x = p.pick(floating=1) if name == "nan_to_num" else p.finite()
    references = {"hardsigmoid": lambda a: torch.nn.functional.relu6(a + 3) / 6}  # its own slope is float32
    p.call(name, x, *SETTINGS.get(name, []), accuracy=SUMMED, reference=references.get(name))


@weight(1)
def special(p):
    """PyTorch's derivative of digamma has only float32's digits."""
    name, x = p.choice([*SPECIAL, "polygamma"]), p.finite()
    x = p.shaped(x.shape, torch.float32 if "gamma" in name else x.dtype, *SPECIAL.get(name, (1, 9)))
    p.call(name, x, *[p.randint(1, 3)] * (name == "polygamma"), accuracy=SUMMED)


@weight(2)
def of_several(p):
    name = p.choice("xlogy logaddexp hypot fmod copysign fmax fmin isclose addcmul addcdiv glu".split())
    x = p.finite()
    if name == "glu":
        p.call(name, p.like(x, [*x.shape[:2], 4]), accuracy=SUMMED)
        return
    low = 0.5 if name in ("xlogy", "hypot", "fmod", "copysign", "addcdiv") else -2
    others = [p.broadcasting(x.shape, x.dtype, low=low, high=2) for _ in range(1 + name.startswith("addc"))]
    p.call(name, x, *others, accuracy=SUMMED)


@weight(1)
def integers(p):
    name = p.choice("and or xor not left_shift right_shift floor_divide".split())
    x = p.shaped(p.shape(p.randint(0, 3)), p.choice(INTEGERS))
    other = p.choice([p.randint(1, 3), p.shaped(x.shape, x.dtype, 1, 3)])
    p.call(name if "divide" in name else "bitwise_" + name, x, *[other] * (name != "not"), accuracy=EXACT)
