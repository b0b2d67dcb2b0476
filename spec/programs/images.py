"""Statements that sample, resize or rearrange images, and those for the indices of pooling."""

import torch.nn.functional as F

from program import SUMMED, weight


def image(p, rank=2):
    return p.like(p.finite(wide=True), [p.randint(1, 2), p.randint(1, 3), *sizes(p, rank, 2, 7)])


def sizes(p, rank, least, most):
    return [p.randint(least, most) for _ in range(rank)]


@weight(2)
def sampling(p):
    rank, corners = p.choice([2, 2, 3]), p.chance(0.5)
    x, size = image(p, rank), sizes(p, rank, 2, 4)
    if p.chance(0.2):
        theta = p.like(x, [x.shape[0], rank, rank + 1])
        p.call("affine_grid", theta, [*x.shape[:2], *size], align_corners=corners, accuracy=SUMMED)
        return
    if p.twice:  # PyTorch has no second derivative
        return
    mode = p.choice(["bilinear", "nearest", "bicubic"][: 5 - rank])
    # The nudge keeps points off the pixels' centres and edges, where there is no one gradient.
    grid = p.shaped([x.shape[0], *size, rank], x.dtype, -2, 2, grad=False if mode == "nearest" else None)
    grid = p.call("add", grid, 0.0003, accuracy=SUMMED)[0]
    padding = p.choice(["zeros", "border", "reflection"])
    p.call("grid_sample", x, grid, mode=mode, padding_mode=padding, align_corners=corners, accuracy=SUMMED)


@weight(1)
def patches(p):
    x, kernel = image(p), sizes(p, 2, 1, 2)
    if p.chance(0.3):
        p.call("pixel_unshuffle", p.call("pixel_shuffle", p.like(x, [x.shape[1], 8, *kernel]), 2)[0], 2)
        return
    options = {"dilation": sizes(p, 2, 1, 2), "padding": sizes(p, 2, 1, 2), "stride": sizes(p, 2, 1, 3)}
    columns = p.call("unfold", x, kernel, reference=F.unfold, **options)[0]
    p.call("fold", columns, x.shape[2:], kernel, accuracy=SUMMED, **options)


@weight(1)
def pooling_indices(p):
    rank = p.randint(1, 3)
    x = image(p, rank)
    if p.chance(0.3):
        p.call(f"adaptive_max_pool{rank}d", x, sizes(p, rank, 1, 4), return_indices=True)
        return
    padding = sizes(p, rank, 0, 1)
    pooled = p.call(f"max_pool{rank}d", x, 2, padding=padding, return_indices=True)
    p.call(f"max_unpool{rank}d", *pooled, 2, padding=padding, output_size=x.shape[2:])


@weight(1)
def resizing(p):
    mode = p.choice(["nearest-exact", "bilinear", "bicubic"])
    options = {} if mode == "nearest-exact" else {"antialias": True, "align_corners": p.chance(0.3)}
    options.update(p.choice([{"size": sizes(p, 2, 2, 9)}, {"scale_factor": p.choice([0.5, 0.75, 1.5, 2])}]))
    x = image(p)
    x = p.like(x, [*x.shape[:3], x.shape[3] + 2])  # PyTorch's antialiasing is wrong for a result 1 wide
    p.call("interpolate", x, mode=mode, accuracy=SUMMED, **options)


@weight(1)
def padded_convolution(p):
    x, mode, padding = image(p), p.choice(["reflect", "replicate", "circular"]), sizes(p, 2, 0, 1)

    def reference(a, b, padding, padding_mode, stride):
        return F.conv2d(F.pad(a, [padding[1]] * 2 + [padding[0]] * 2, padding_mode), b, stride=stride)

    kernel = p.like(x, [2, x.shape[1], 2, 2])
    options = {"padding": padding, "padding_mode": mode, "stride": p.randint(1, 2)}
    p.call("conv2d", x, kernel, accuracy=SUMMED, reference=reference, **options)
