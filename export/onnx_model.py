"""An exported file under onnxruntime, and the metadata that makes it self-contained."""

import json
import math
import statistics
import time
from pathlib import Path

import numpy as np
import onnxruntime
from pydantic import ValidationError

from fedmrl.data.samples import Samples
from fedmrl.errors import InputError, invalid
from fedmrl.task import TaskSpec

FORMAT = "1"
INPUT, OUTPUT = "input", "logits"
BATCH_VALUES = 100_000
TIMING_SECONDS = 0.1


def metadata(task: TaskSpec, variant: str, precision: str) -> dict[str, str]:
    dtype, layout = {
        "image": ("uint8", "batch, height, width, channels; 0 to 255, RGB or grey"),
        "series": ("float32", "batch, steps, columns; raw units"),
        "table": ("float32", "batch, columns; raw units"),
    }[task.kind]
    spec: dict[str, object] = {"name": INPUT, "dtype": dtype, "shape": task.shape, "layout": layout}
    spec |= {"columns": task.columns, "interval": task.interval}
    return {
        "fedmrl_format": FORMAT,
        "classes": json.dumps(task.classes),
        "input": json.dumps(spec),
        "task": task.model_dump_json(),
        "task_id": task.id,
        "variant": variant,
        "precision": precision,
    }


class OnnxModel:
    def __init__(self, source: str | Path | bytes, threads: int | None = None) -> None:
        """`source` is a file's path or its content."""
        name = "the exported model" if isinstance(source, bytes) else str(source)
        if not isinstance(source, bytes) and not Path(source).is_file():
            raise InputError(f"{name}: no such file. `fedmrl export` writes one.")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads or 0
        options.add_session_config_entry("session.force_spinning_stop", "1")  # between runs, decoders need the cores
        options.log_severity_level = 4
        try:
            self._session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors have no common base
            raise InputError(f"{name}: onnxruntime cannot load it ({str(error).strip()}).") from None
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map
        if self.metadata.get("fedmrl_format") != FORMAT:
            raise InputError(f"{name}: not written by this version of `fedmrl export`, so its input is unknown.")
        try:
            self.task = TaskSpec.model_validate_json(self.metadata.get("task", ""))
        except ValidationError as error:
            raise invalid(f"{name}: task", error) from None
        self.batch_size = max(1, BATCH_VALUES // math.prod(self.task.shape))

    def logits(self, x: np.ndarray) -> np.ndarray:
        """For a batch of raw samples of the task's shape."""
        return self._session.run([OUTPUT], {INPUT: x})[0]

    def accuracy(self, samples: Samples) -> float | None:
        """In percent, or None for no samples."""
        parts = [slice(start, start + self.batch_size) for start in range(0, len(samples), self.batch_size)]
        right = sum(int((self.logits(samples.inputs(part)).argmax(1) == samples.y[part]).sum()) for part in parts)
        return 100 * right / len(samples) if parts else None

    def latency_ms(self, sample: np.ndarray) -> float:
        """The median time for a batch of one."""
        batch = sample[None]
        times: list[float] = []
        deadline = time.perf_counter() + TIMING_SECONDS
        while (start := time.perf_counter()) < deadline or len(times) < 7:
            self.logits(batch)
            times.append(time.perf_counter() - start)
        return 1000 * statistics.median(times)
