"""The memory that a model will need, known beforehand: Linux kills a process that overruns, and raises nothing."""

from pydantic import BaseModel

from edge_client.profile import MB

SMALLEST_BATCH = 2
OVERHEAD = 60 * MB
"""Kernels' workspaces, and onnxruntime."""
WEIGHT_COPIES = 8
"""At the peak of an export, which is above training's: the model, its copy, the graph in several forms, the session."""
ACTIVATION_COPIES = 2.5
"""What the backward pass keeps, its gradients, and the gaps in the heap. The zoo's models take 1.2 to 1.8."""


class Footprint(BaseModel):
    """Measured bytes, from which the memory for any batch size follows."""

    weights: int
    per_sample: int
    scoring_batch: int = 0
    """Scoring keeps nothing for a backward pass, but runs in fp32, and in batches that no cap shrinks."""

    def need(self, batch: int) -> float:
        samples = max(ACTIVATION_COPIES * batch, self.scoring_batch)
        return OVERHEAD + WEIGHT_COPIES * self.weights + samples * self.per_sample

    def largest_batch(self, wanted: int, room: float) -> int:
        batch = wanted
        while batch > SMALLEST_BATCH and self.need(batch) > room:
            batch = max(batch // 2, SMALLEST_BATCH)
        return batch
