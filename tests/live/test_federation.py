"""Real devices with unlike private models, each a process, train over a real broker and export."""

import json
from collections import defaultdict
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy

import aggregator
from benchmarks.fleet import digits
from benchmarks.fleet.crowd import weights_of
from benchmarks.fleet.digits import MODELS
from benchmarks.fleet.rig import MOSQUITTO, Rig, listening, on_loopback, wait_for
from edge_client.device_folder import LEARNER_FILE
from fedmrl.shared_model import SharedModel
from fedmrl.wire.charter import Charter
from fedmrl.wire.envelope import Envelope
from fedmrl.wire.messages import Chunk
from fedmrl_cli.children import free_ports
from tests.live.tap import Tap, mqtt_packets

ROUNDS, SEED = 3, 11
PUBLISH = 3


def federate(rig, **settings):
    data = digits.share_out(rig.folder)
    federation = aggregator.init(rig.folder / "fed", data["ann"].task, seed=SEED, **settings)
    lines = federation.invite(list(MODELS))
    rig.serve(federation, "--rounds", ROUNDS, "--min-clients", 3, "--exit-when-done")
    for name, line in lines.items():
        rig.start(name, *digits.client(rig.folder, name, line))
    for name in (*MODELS, "serve"):
        assert rig.processes[name].wait(240) == 0, rig.log(name)
    return SimpleNamespace(folder=rig.folder, federation=federation, data=data)


@pytest.fixture(scope="module")
def on_embedded(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("embedded")) as rig:
        return federate(rig, recipe="edge", participation=0.67, **on_loopback())


@pytest.fixture(scope="module")
def tapped(tmp_path_factory):
    """With no TLS and no compression, so that whatever was sent can be read."""
    if not MOSQUITTO:
        pytest.skip("needs mosquitto")
    port, http_port = free_ports(2)
    with Rig(tmp_path_factory.mktemp("tapped")) as rig, closing(Tap(port)) as tap:
        rig.start("mosquitto", MOSQUITTO, "-p", port)
        wait_for(lambda: listening(port))
        run = federate(rig, recipe="paper", broker=f"mqtt://127.0.0.1:{tap.port}", http_port=http_port)
    run.streams = tap.streams
    return run


@pytest.mark.parametrize("how", ["on_embedded", "tapped"])
def test_a_live_federation_and_the_simulator_give_the_same_shared_model(how, request):
    live = request.getfixturevalue(how)
    same = live.federation.settings.model_dump(include={"recipe", "participation", "seed"})
    run = digits.simulated(live.folder, ROUNDS, **same)
    simulated = run.shared_model(run.progress()).weights
    first, last = (SharedModel.from_bytes(live.federation.store.model(number)).weights for number in (0, ROUNDS))
    np.testing.assert_equal(last, simulated)
    assert not np.array_equal(first["header.weight"], last["header.weight"])
    assert sum(done.bytes_up for done in live.federation.history()) == run.progress().bytes_up


def test_each_device_leaves_with_its_own_onnx_file_and_the_operator_sees_it_finish(on_embedded, cli):
    for name, model in MODELS.items():
        result = json.loads((on_embedded.folder / name / "result.json").read_text())
        assert (result["model"], result["final"]) == (model, True)
        assert (on_embedded.folder / name / f"{name}.onnx").stat().st_size > 10_000
    status = json.loads(cli("status", on_embedded.folder / "fed", "--json").stdout)
    assert (status["round"], status["serving"], status["states"]) == (ROUNDS, False, {"finished": 3})


def published(run):
    """Every packet that anybody published."""
    for up, stream in run.streams:
        for kind, content in mqtt_packets(stream):
            if up and kind == PUBLISH:
                end = 2 + int.from_bytes(content[:2], "big")
                *_, direction, device = content[2:end].decode().split("/")
                ends = (device, "aggregator") if direction == "up" else ("aggregator", device)
                yield Envelope.parse(content[end + 2 :], run.federation.id, *ends)
            elif up:
                assert len(content) < 100, "only a publish has room for more than an id or a topic"


def test_every_byte_through_the_broker_is_a_known_field_the_charter_or_the_shared_model(tapped):
    payloads = defaultdict(dict)
    for envelope in published(tapped):
        header = envelope.header
        assert envelope.packet[66:] == header.model_dump_json().encode() + envelope.data
        if isinstance(header.body, Chunk):
            payloads[header.sender, header.body.sha256][header.body.index] = bytes(envelope.data)
        else:
            assert not envelope.data
        if header.body.kind == "report":
            assert header.body.profile.keys() == {"machine", "cores", "memory_gb", "accelerator"}
            assert header.body.error is None

    shared = SharedModel.from_bytes(tapped.federation.store.model(0)).weights
    senders = []
    for (sender, _), chunks in payloads.items():
        content = b"".join(chunks[index] for index in range(len(chunks)))
        if content.startswith(b'{"task"'):
            assert (sender, Charter.model_validate_json(content).seed) == ("aggregator", SEED)
            continue
        senders.append(sender)
        assert {name: array.shape for name, array in weights_of(content).items()} == {
            name: array.shape for name, array in shared.items()
        }
        assert len(content) < sum(array.nbytes for array in shared.values()) + 2000
    assert sorted(senders) == sorted([*MODELS] * ROUNDS + ["aggregator"] * (ROUNDS + 1))


def test_broker_traffic_holds_no_sample_private_weight_projector_model_name_or_secret(tapped):
    traffic = b"".join(stream for up, stream in tapped.streams if up)

    def travels(array):
        """By two stretches, since one may straddle a chunk's end."""
        content = np.ascontiguousarray(array).tobytes()
        return any(content[at : at + 48] in traffic for at in (len(content) // 3, len(content) // 2))

    shared = SharedModel.from_bytes(tapped.federation.store.model(ROUNDS)).weights
    assert all(travels(array) for array in shared.values() if array.size > 100), "the search finds what does travel"
    for name, model in MODELS.items():
        assert model.encode() not in traffic
        stored = safetensors.numpy.load_file(tapped.folder / name / LEARNER_FILE)
        own = {
            key: array
            for key, array in stored.items()
            if key.startswith(("private.", "projector.")) and array.size > 100
        }
        assert {key.partition(".")[0] for key in own} == {"private", "projector"}
        assert not [key for key, array in own.items() if travels(array)]
        assert not any(travels(sample[8:]) for sample in tapped.data[name].train.inputs()[:30])
        identity = json.loads((tapped.folder / name / "identity.json").read_text())
        for secret in (identity["private_key"], identity["invitation"]["secret"], str(tapped.folder)):
            assert secret.encode() not in traffic
