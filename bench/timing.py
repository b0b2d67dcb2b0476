"""The peers' side of lib/timing.lua. In all of it, `run(count)` does so many runs and waits for them."""

import math
import os
import re
import statistics
import sys
import time

# Where a peer keeps what it has compiled: inside its own installation.
CACHE = os.path.join(os.path.realpath(sys.prefix), "compiled")


def sampler(run):
    each = math.inf

    def sample(budget):
        nonlocal each
        started, count = time.perf_counter(), 0
        while count == 0 or each * (count + 0.5) < budget:
            batch = max(1, int(budget / each / 4))
            run(batch)
            count += batch
            each = (time.perf_counter() - started) / count
        return each

    return sample


def report(run, budget):
    """Prints the median milliseconds for a run, and the process's peak megabytes."""
    sample = sampler(run)
    run(2)
    sample(budget / 4)
    samples, deadline = [], time.perf_counter() + budget
    while time.perf_counter() < deadline or len(samples) < 5:
        samples.append(sample(0.05))
    with open("/proc/self/status") as status:
        peak = int(re.search(r"VmHWM:\s*(\d+)", status.read()).group(1))
    print(1000 * statistics.median(samples), peak / 1024)


def serve(load):
    """Acts as a contender (see lib/contender.lua). `load` returns a `run` and the answer."""
    for line in sys.stdin:
        request, *fields = line.rstrip("\n").split("\t")
        if request == "load":
            run, answer = load(*fields)
            sample = sampler(run)
        else:
            answer = sample(float(fields[0]))
        print(answer, flush=True)
