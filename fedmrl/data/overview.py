"""What was read, for a user to check and for an operator to set a federation up from."""

from typing import Any

import numpy as np

from fedmrl.data.samples import Dataset


def report(dataset: Dataset) -> dict[str, Any]:
    task = dataset.task
    counts = {name: np.bincount(samples.y, minlength=len(task.classes)) for name, samples in dataset.splits.items()}
    return {
        "task": task.model_dump(mode="json"),
        "samples": {name: len(samples) for name, samples in dataset.splits.items()},
        "classes": {
            label: {name: int(counts[name][index]) for name in counts} for index, label in enumerate(task.classes)
        },
        "skipped": [{"file": file, "reason": reason} for file, reason in dataset.skipped],
    }
