"""`kill -9` at random moments, over the aggregator, Mosquitto and three real devices.

After each kill every folder must open, with every finished round and every private model still there. At the end the
shared model must equal, bit for bit, that of the same federation simulated without any fault.

python -m benchmarks.fleet.kills [KILLS] [SEED]
"""

import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

import aggregator
from benchmarks.fleet import digits
from benchmarks.fleet.rig import Rig, on_loopback, wait_for
from edge_client.device_folder import LEARNER_FILE
from edge_client.workshop import load_device
from fedmrl.shared_model import SharedModel

_PATIENCE = 900
_DURING_EXPORT = 6


class Siege:
    def __init__(self, rig: Rig) -> None:
        self._rig, task = rig, digits.share_out(rig.folder, shares=24)["ann"].task
        settings = {"recipe": "paper", "rounds": 100_000, "min_clients": 3, "deadline": 3600, "heartbeat": 1}
        self.federation = aggregator.init(rig.folder / "fed", task, **settings, **on_loopback("mosquitto"))
        self._lines = self.federation.invite(list(digits.MODELS))
        self._history = self.federation.history()
        self._trained = dict.fromkeys(digits.MODELS, 0)
        self.victims = ["mosquitto", "serve", *digits.MODELS]
        for name in self.victims:
            self._start(name)

    def strike(self, name: str) -> None:
        assert self._rig.processes[name].poll() is None, self._rig.log(name)
        self.check()
        self._rig.kill(name)
        self.check()
        self._start(name)

    def check(self) -> None:
        with aggregator.Federation(self.federation.folder) as reopened:
            history = reopened.history()
            SharedModel.from_bytes(reopened.store.model(len(history)))
        assert history[: len(self._history)] == self._history, "a finished round was lost"
        self._history = history
        for name, before in self._trained.items():
            if before or history or (self._rig.folder / name / LEARNER_FILE).exists():
                self._trained[name] = load_device(self._rig.folder / name)[0].rounds_trained
                assert self._trained[name] >= max(before, len(history)), f"{name} lost training"

    def _start(self, name: str) -> None:
        if name == "mosquitto":
            self._rig.mosquitto(self.federation)
        elif name == "serve":
            self._rig.serve(self.federation)
        else:
            self._rig.start(name, *digits.client(self._rig.folder, name, self._lines[name]))


def main(kills: int = 100, seed: int = 0) -> None:
    chance, struck, began = random.Random(seed), Counter[str](), time.monotonic()
    with tempfile.TemporaryDirectory() as scratch, Rig(Path(scratch)) as rig:
        siege = Siege(rig)
        federation = siege.federation
        while struck.total() < kills:
            ending = struck.total() >= kills - _DURING_EXPORT
            finished = federation.status().round
            if ending and federation.settings.rounds == 100_000:
                federation.change(rounds=finished + 5)
            # Most kills wait until rounds run again. Otherwise nearly all would hit a process that is still starting.
            if chance.random() < 0.6 and finished < federation.settings.rounds:
                wait_for(lambda finished=finished: federation.status().round > finished, _PATIENCE)  # type: ignore[misc]
            time.sleep(chance.uniform(0, 0.5))
            alive = [name for name in siege.victims if not (ending and (rig.folder / name / "finished").exists())]
            siege.strike(name := chance.choice(alive))
            struck[name] += 1
        for name in digits.MODELS:
            assert rig.processes[name].wait(_PATIENCE) == 0, rig.log(name)
            assert (rig.folder / name / f"{name}.onnx").is_file()
        siege.check()
        rounds = federation.status().round
        run = digits.simulated(rig.folder, rounds, recipe="paper", participation=1)
        live = SharedModel.from_bytes(federation.store.model(rounds))
        np.testing.assert_equal(live.weights, run.shared_model(run.progress()).weights)
    print(f"{kills} kills {dict(struck)} in {time.monotonic() - began:.0f} s: nothing lost")
    print(f"after {rounds} rounds the shared model equals the simulator's, and every device has exported")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
