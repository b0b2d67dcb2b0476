"""The peers' side of step.lua's timing: the same samples, and the same two figures."""

import math
import re
import sys
import time


def report(run, budget):
    """`run(steps)` takes that many steps and waits for them."""

    def seconds_each(steps):
        started = time.perf_counter()
        run(steps)
        return (time.perf_counter() - started) / steps

    each = seconds_each(2)
    warm_until = time.perf_counter() + budget / 4
    while time.perf_counter() < warm_until:
        each = seconds_each(math.ceil(0.05 / each))
    samples, deadline = [], time.perf_counter() + budget
    while time.perf_counter() < deadline or len(samples) < 5:
        samples.append(seconds_each(math.ceil(0.05 / each)))

    with open("/proc/self/status") as status:
        peak = int(re.search(r"VmHWM:\s*(\d+)", status.read()).group(1))
    print(1000 * sorted(samples)[(len(samples) - 1) // 2], peak / 1024)


def sampler(run):
    """As in lib/timing.lua."""
    each = math.inf

    def sample(budget):
        nonlocal each
        started, steps = time.perf_counter(), 0
        while steps == 0 or each * (steps + 0.5) < budget:
            batch = max(1, int(budget / each / 4))
            run(batch)
            steps += batch
            each = (time.perf_counter() - started) / steps
        return each

    return sample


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
