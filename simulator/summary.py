"""`summary.json`, as the simulator and the demo write it."""

import json
import os
import platform
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from statistics import fmean
from typing import Any

import psutil

from fedmrl.files import write_atomic


def mean_scores(scores: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """Each variant's unweighted mean over the clients that have a score."""
    scored = [each for each in scores if each]
    return {variant: fmean(each[variant] for each in scored) for variant in (scored[0] if scored else ())}


def mean_accuracy(scores: Sequence[Mapping[str, float]], variants: Sequence[str]) -> float | None:
    """The same, with each client scored by its own variant."""
    own = [each[variant] for each, variant in zip(scores, variants, strict=True) if each]
    return fmean(own) if own else None


def authors_accuracy(rounds: Sequence[Mapping[str, Any]]) -> dict[str, float] | None:
    """From each round's mean over its own clients: the best round, which is chosen on test data, and the last ten."""
    curve = {line["round"]: line["test_accuracy"] for line in rounds if line["test_accuracy"] is not None}
    if not curve:
        return None
    best = max(curve, key=curve.__getitem__)
    return {"best": curve[best], "best_round": best, "last_ten": fmean(list(curve.values())[-10:])}


def describe_machine() -> dict[str, Any]:
    return {
        "machine": platform.machine(),
        "system": platform.system(),
        "cores": os.cpu_count(),
        "memory_gib": round(psutil.virtual_memory().total / 2**30, 1),
    }


def write_summary(
    path: Path,
    *,
    test_scores: Sequence[Mapping[str, float]],
    variants: Sequence[str],
    bytes_up: int,
    bytes_down: int,
    samples: int,
    seconds: float,
    settings: Mapping[str, Any],
    hardware: Mapping[str, Any] | None = None,
    **more: Any,
) -> dict[str, Any]:
    """`test_scores` holds each client's percent by variant, and `variants` the one that it chose on validation data."""
    summary = {
        "accuracy": mean_accuracy(test_scores, variants),
        "accuracy_by_variant": mean_scores(test_scores),
        "client_accuracy": [each.get(variant) for each, variant in zip(test_scores, variants, strict=True)],
        "client_accuracy_by_variant": list(test_scores),
        "client_variant": list(variants),
        "bytes_up": bytes_up,
        "bytes_down": bytes_down,
        "samples": samples,
        "seconds": seconds,
        "samples_per_second": samples / seconds,
        **more,
        "settings": dict(settings),
        "versions": {"python": platform.python_version()}
        | {name: version(name) for name in ("fedmrl", "torch", "numpy")},
        "hardware": describe_machine() | dict(hardware or {}),
    }
    write_atomic(path, json.dumps(summary, indent=2) + "\n")
    return summary
