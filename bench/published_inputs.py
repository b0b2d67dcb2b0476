"""The inputs that the peers of published.lua share."""

import numpy as np


def batch_of(rows, length):
    """Ids and a mask. The rows' lengths run evenly from a quarter of `length` to all of it."""
    real = np.floor(length * np.linspace(1, 0.25, rows)[::-1] + 0.5)
    mask = (np.arange(length) < real[:, None]).astype(np.int64)
    return mask * (1000 + np.arange(rows * length).reshape(rows, length) * 7919 % 20000), mask


def contender(run):
    """What `timing.serve` needs for a function. The answer is the norm of its first result."""

    def repeat(count):
        for _ in range(count):
            run()

    return repeat, np.linalg.norm(np.asarray(run(), np.float64))
