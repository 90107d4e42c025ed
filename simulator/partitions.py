"""Ways to share one data set out among clients. The training, validation and test splits get the same shares."""

import logging
import math

import numpy as np

from fedmrl.data.samples import Dataset, Samples
from fedmrl.errors import InputError
from fedmrl.seeds import generator

log = logging.getLogger(__name__)


def partition(data: Dataset, spec: str, clients: int, seed: int) -> list[Dataset]:
    """`spec` is `classes:K`, `dirichlet:A` or `iid`. No sample goes to two clients."""
    kind, _, argument = spec.lower().partition(":")
    if kind not in _SHARES:
        raise InputError(f"'{spec}' is not a partition. Choose classes:K, dirichlet:A, iid or files.")
    rng = generator(seed, "partition")
    shares = _SHARES[kind](argument, len(data.task.classes), clients, rng)
    splits = [_deal(samples, shares, clients, rng) for samples in data.splits.values()]
    return [Dataset(data.task, *own) for own in zip(*splits, strict=True)]


def _by_classes(argument: str, classes: int, clients: int, rng: np.random.Generator) -> np.ndarray:
    """Each client holds K classes, each class has as equal a number of holders as can be, in shares of U(0.4, 0.6)."""
    if not argument.isdecimal() or not 1 <= int(argument) <= classes:
        raise InputError(f"partition classes:{argument}: K must be a whole number from 1 to the {classes} classes.")
    held, holders = np.zeros((classes, clients), bool), np.zeros(classes)
    for client in range(clients):
        least_held = np.argsort(holders + rng.random(classes))[: int(argument)]
        held[least_held, client] = True
        holders[least_held] += 1
    if not holders.all():
        log.warning("%d clients of %s classes leave %d classes unused", clients, argument, (holders == 0).sum())
    return held * rng.uniform(0.4, 0.6, held.shape)


def _by_dirichlet(argument: str, classes: int, clients: int, rng: np.random.Generator) -> np.ndarray:
    try:
        alpha = float(argument)
    except ValueError:
        alpha = math.nan
    if not 0 < alpha < math.inf:
        raise InputError(f"partition dirichlet:{argument}: A must be a number above 0, such as 0.5.")
    return rng.dirichlet(np.full(clients, alpha), classes)


def _evenly(argument: str, classes: int, clients: int, rng: np.random.Generator) -> None:
    if argument:
        raise InputError(f"partition iid:{argument}: iid takes no number.")


_SHARES = {"classes": _by_classes, "dirichlet": _by_dirichlet, "iid": _evenly}
"""Each gives a classes-by-clients table of relative shares, or nothing where the class plays no part."""


def _deal(samples: Samples, shares: np.ndarray | None, clients: int, rng: np.random.Generator) -> list[Samples]:
    order = rng.permutation(len(samples))
    if shares is None:
        return [samples.subset(np.sort(own)) for own in np.array_split(order, clients)]
    owner = np.full(len(samples), -1)
    for label in np.flatnonzero(shares.any(axis=1)):
        members = order[samples.y[order] == label]
        ends = np.rint(np.cumsum(shares[label]) / shares[label].sum() * len(members)).astype(int)
        owner[members] = np.repeat(np.arange(clients), np.diff(ends, prepend=0))
    by_owner = np.argsort(owner, kind="stable")
    return [samples.subset(own) for own in np.split(by_owner, np.searchsorted(owner[by_owner], np.arange(clients)))[1:]]
