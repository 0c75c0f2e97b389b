"""CPU time, which other work on the machine hardly changes."""

import os
import time

ENOUGH_SECONDS, REPEATS = 2, 3


def cpu_time():
    """Of this process and of the commands that it ran."""
    children = os.times()
    return time.process_time() + children.children_user + children.children_system


def timed(work):
    """The work's result, and its seconds."""
    start = cpu_time()
    return work(), cpu_time() - start


def best_time(work):
    """Quick work is repeated, and its best time counts."""
    times = []
    while len(times) < REPEATS and sum(times) < ENOUGH_SECONDS:
        times.append(timed(work)[1])
    return min(times)
