"""The careful baseline: the textbook client on lasting one-thread workers, biggest client first, state in files."""

import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import fmean

import torch
from safetensors.torch import load_file, save_file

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


def _step(job: tuple[Work, str, Path]) -> tuple[int, float]:
    work, name, folder = job
    own = folder / f"own-{name}"
    upload, state, count, loss = textbook.train(
        work, name, load_file(folder / "shared"), load_file(own) if own.exists() else None
    )
    save_file(state, own)
    save_file(upload, folder / f"upload-{name}")
    return count, loss
