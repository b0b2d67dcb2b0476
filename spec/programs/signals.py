"""Statements on complex tensors, and Fourier transforms."""

import torch

from program import POINTWISE, SUMMED, Axis, weight

# Lengths for the library, for a matrix, for Cooley and Tukey's factors and for Bluestein's convolution.
LENGTHS = [1, 2, 3, 4, 6, 7, 8, 15, 16, 22, 67, 77, 100, 134]


def on_pairs(function, complex_inputs):
    """PyTorch's function, with its first inputs and any complex result as pairs along a last axis."""

    def reference(*given, **options):
        pairs = [torch.complex(*x.unbind(-1)) for x in given[:complex_inputs]]
        y = function(*pairs, *given[complex_inputs:], **options)
        return torch.stack([y.real, y.imag], -1) if y.is_complex() else y.clone()

    return reference


def call(p, name, function, complex_inputs, *arguments, **options):
    results = p.call(
        name, *arguments, accuracy=SUMMED, reference=on_pairs(function, complex_inputs), **options
    )
    if name in ("real", "imag"):  # which are views only in grain
        p.read_only.update(y.memory for y in [*arguments, *results])
    return results


@weight(1)
def complex_numbers(p):
    x, name = p.finite(range(3), wide=True), p.choice(
        "complex polar complex_mul real imag conj angle".split()
    )
    if name in ("complex", "polar"):
        call(p, name, getattr(torch, name), 0, p.like(x, None, 0.5), p.like(x))
        return
    operands = [p.like(x, [*x.shape, 2], 0.5 if name == "angle" else -2) for _ in range(1 + ("mul" in name))]
    call(p, name, getattr(torch, name.removeprefix("complex_")), len(operands), *operands)


@weight(3)
def transform(p):
    name, suffix = p.choice("fft ifft rfft irfft".split()), p.choice(["", "", "2", "n"])
    x = p.finite(range(1 + (suffix == "2"), 4), wide=True)
    count = {"": 1, "2": 2, "n": p.randint(1, x.rank)}[suffix]
    axes = [Axis(axis - p.choice([0, x.rank])) for axis in p.sample(range(x.rank), count)]
    sizes = [p.choice(LENGTHS if count == 1 and x.values.size < 40 else LENGTHS[:7]) for _ in axes]
    sizes = sizes if p.chance(0.6) else None
    if not suffix:
        sizes, axes = sizes and sizes[0], axes[0]
    z = x if name == "rfft" else p.like(x, [*x.shape, 2])
    norm = p.choice(["backward", "forward", "ortho"])
    call(
        p, f"fft.{name}{suffix}", getattr(torch.fft, name + suffix), int(name != "rfft"), z, sizes, axes, norm
    )


@weight(1)
def bins(p):
    name = p.choice("fftshift ifftshift fftfreq rfftfreq".split())
    if "freq" in name:
        p.call("fft." + name, p.size(17), p.choice([1, 0.25]), accuracy=POINTWISE)
    else:
        x, function = p.pick(range(1, 4)), getattr(torch.fft, name)
        p.call("fft." + name, x, p.axes(x), complex=False, reference=lambda a, dim, complex: function(a, dim))


@weight(1)
def short_time(p):
    n = p.choice([4, 7, 8, 14, 16])
    x = p.like(p.finite(wide=True), [*[2] * p.chance(0.5), p.randint(2 * n, 3 * n)])
    p.call(p.choice(["hann", "hamming", "blackman"]) + "_window", n, p.chance(0.5), accuracy=SUMMED)
    center, length = p.chance(0.7), p.choice([n, n - 1])
    framing = [n, p.randint(1, n // 2), length if center else n]
    framing.append(p.like(x, framing[-1:], 0.5, 1))
    options = {"center": center, "normalized": p.chance(0.3)}
    mode = p.choice(["reflect", "constant"])

    def stft(*given, **rest):
        return torch.stft(*given, return_complex=True, **rest)

    z = call(p, "stft", stft, 0, x, *framing, pad_mode=mode, onesided=p.chance(0.8), **options)[0]
    call(p, "istft", torch.istft, 1, z, *framing, **options)
