"""The careful baseline: the textbook client on lasting one-thread workers, biggest client first, state in files."""

import copy
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path
from statistics import fmean

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from benchmarks.training import textbook
from benchmarks.training.work import Timing, Work, population


def measure(work: Work, workers: int) -> Timing:
    spawn, rounds = multiprocessing.get_context("spawn"), []
    with tempfile.TemporaryDirectory() as name, ProcessPoolExecutor(workers, spawn, _start, (work,)) as pool:
        folder = Path(name)
        save_file(textbook.models(work, "cnn-1")[0].state_dict(), folder / "shared")
        torch.set_num_threads(1)
        list(pool.map(time.sleep, [1] * workers))
        for round in range(1, work.rounds + 1):
            started = time.perf_counter()
            names = sorted(work.selected(round), key=lambda name: -len(population(work)[name].data.train))
            counts, losses = zip(*pool.map(_step, [(work, name, folder) for name in names]), strict=True)
            uploads = [load_file(folder / f"upload-{name}") for name in names]
            shares = [count / sum(counts) for count in counts]
            mean = {key: sum(share * up[key] for share, up in zip(shares, uploads, strict=True)) for key in uploads[0]}
            save_file(mean, folder / "shared")
            rounds.append(Timing(sum(counts) * work.epochs, time.perf_counter() - started, fmean(losses)))
    return Timing.of(rounds)


def _start(work: Work) -> None:
    torch.set_num_threads(1)
    population(work)


@cache
def _models(work: Work, private: str) -> tuple[nn.Module, nn.Module, dict[str, Tensor]]:
    """Built once in each worker, with the private side's first state."""
    shared, own = textbook.models(work, private)
    return shared, own, copy.deepcopy(own.state_dict())


def _step(job: tuple[Work, str, Path]) -> tuple[int, float]:
    work, name, folder = job
    shared, own, untrained = _models(work, population(work)[name].model)
    state = folder / f"own-{name}"
    shared.load_state_dict(load_file(folder / "shared"))
    own.load_state_dict(load_file(state) if state.exists() else untrained)
    images = textbook.Images(work, name, pictures=False)
    loss = textbook.train(work, shared, own, images)
    save_file(own.state_dict(), state)
    save_file(shared.state_dict(), folder / f"upload-{name}")
    return len(images), loss
