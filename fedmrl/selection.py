"""Which clients take part in a round."""

from collections.abc import Iterable

from fedmrl.seeds import generator


def select(names: Iterable[str], participation: float, seed: int, round: int, fewest: int = 1) -> list[str]:
    """A share of `names`, at least `fewest`, in name order. It depends on the set of names and not on their order."""
    candidates = sorted(names)
    count = max(fewest, int(participation * len(candidates) + 0.5))
    chosen = generator(seed, "select", round).permutation(len(candidates))[:count]
    return [candidates[position] for position in sorted(chosen)]
