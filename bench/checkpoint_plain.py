"""The peer of checkpoint.lua: one plain write with fsync, or one plain read. Prints its seconds."""

import os
import sys
import time

import numpy

action, path, size = sys.argv[1], sys.argv[2], int(sys.argv[3])
# NumPy asks for huge pages, as grain does.
data = numpy.random.default_rng(1).random(size // 4, numpy.float32) if action == "write" else None
started = time.perf_counter()
if action == "write":
    with open(path, "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
else:
    data = numpy.empty(size, numpy.uint8)
    with open(path, "rb") as file:
        assert file.readinto(data) == size
print(time.perf_counter() - started, 0)
