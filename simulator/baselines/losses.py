"""Terms that several baselines add to cross-entropy. Like it, they leave out the rows that pad a batch."""

from torch import Tensor


def batch_mean(per_sample: Tensor, y: Tensor) -> Tensor:
    real = y >= 0
    return (per_sample * real).sum() / real.sum()


def rows_for(table: Tensor, y: Tensor) -> Tensor:
    """Each sample's row of a table by class."""
    return table.index_select(0, y.clamp(min=0))


def mutual_kl(first: Tensor, second: Tensor, y: Tensor) -> Tensor:
    """From two models' logits, KL(sg p2 || p1) + KL(sg p1 || p2): each learns from the other, and teaches for free."""
    first, second = first.log_softmax(1), second.log_softmax(1)

    def divergence(teacher: Tensor, student: Tensor) -> Tensor:
        return teacher.exp() * (teacher - student)

    return batch_mean((divergence(second.detach(), first) + divergence(first.detach(), second)).sum(1), y)
