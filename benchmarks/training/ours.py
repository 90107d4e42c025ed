"""This simulator with its defaults: its snapshots, its log and its validation scores are all on the clock.

The final scoring of all clients is left out, as the other systems do none.
"""

from contextlib import closing

from benchmarks.training.work import Timing, Work
from simulator.pools import open_pool
from simulator.rounds import rehearse


def measure(work: Work, workers: int, precision: str) -> Timing:
    settings = work.settings(precision)
    with closing(open_pool(settings, work.device, workers, None)) as pool:
        return Timing.of([Timing(line["samples"], line["seconds"], line["loss"]) for line in rehearse(pool, settings)])
