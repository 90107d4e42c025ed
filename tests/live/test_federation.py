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
from fedmrl.secure import protocol
from fedmrl.shared_model import SharedModel
from fedmrl.tensors import flatten
from fedmrl.wire.chunks import Payload
from fedmrl.wire.envelope import Envelope
from fedmrl.wire.messages import Chunk, Manifest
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


def federate_tapped(folder, **settings):
    """With no TLS, so that whatever was sent can be read."""
    if not MOSQUITTO:
        pytest.skip("needs mosquitto")
    port, http_port = free_ports(2)
    with Rig(folder) as rig, closing(Tap(port)) as tap:
        rig.start("mosquitto", MOSQUITTO, "-p", port)
        wait_for(lambda: listening(port))
        run = federate(rig, broker=f"mqtt://127.0.0.1:{tap.port}", http_port=http_port, **settings)
    run.streams = tap.streams
    return run


@pytest.fixture(scope="module")
def tapped(tmp_path_factory):
    """With no compression either."""
    return federate_tapped(tmp_path_factory.mktemp("tapped"), recipe="paper")


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    return federate_tapped(tmp_path_factory.mktemp("secure"), secure=True)


@pytest.mark.parametrize("how", ["on_embedded", "tapped", "secure"])
def test_a_live_federation_and_the_simulator_give_the_same_shared_model(how, request):
    live = request.getfixturevalue(how)
    same = live.federation.settings.model_dump(include={"recipe", "participation", "seed"})
    run = digits.simulated(live.folder, ROUNDS, **same, defences=live.federation.settings.defences)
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


def payloads_of(run):
    """By sender and hash, as they travelled."""
    chunks = defaultdict(dict)
    for envelope in published(run):
        if isinstance(body := envelope.header.body, Chunk):
            chunks[envelope.header.sender, body.sha256][body.index] = bytes(envelope.data)
    return {key: b"".join(each[index] for index in range(len(each))) for key, each in chunks.items()}


def last_update(run, name):
    return weights_of(safetensors.numpy.load_file(run.folder / name / LEARNER_FILE)["device.payload"].tobytes())


def travels(array, traffic):
    """By two stretches, since one may straddle a chunk's end."""
    content = np.ascontiguousarray(array).tobytes()
    return any(content[at : at + 48] in traffic for at in (len(content) // 3, len(content) // 2))


def test_every_byte_through_the_broker_is_a_known_field_the_charter_or_the_shared_model(tapped):
    for envelope in published(tapped):
        header = envelope.header
        assert envelope.packet[66:] == header.model_dump_json().encode() + envelope.data
        assert isinstance(header.body, Chunk) or not envelope.data
        if header.body.kind == "report":
            assert header.body.profile.keys() == {"machine", "cores", "memory_gb", "accelerator"}
            assert header.body.error is None

    shared = SharedModel.from_bytes(tapped.federation.store.model(0)).weights
    store, senders = tapped.federation.store, []
    charter = store.head().charter
    handed_out = [SharedModel.from_bytes(store.model(n)).snapshot(charter.recipe) for n in range(ROUNDS + 1)]
    known = [
        Payload.of(each).manifest for each in (charter.model_dump_json(exclude_defaults=True).encode(), *handed_out)
    ]
    for (sender, sha256), content in payloads_of(tapped).items():
        senders.append(sender)
        if sender == "aggregator":
            assert Manifest(sha256=sha256, size=len(content)) in known
            continue
        assert {name: array.shape for name, array in weights_of(content).items()} == {
            name: array.shape for name, array in shared.items()
        }
        assert len(content) < sum(array.nbytes for array in shared.values()) + 2000
    assert sorted(senders) == sorted([*MODELS] * ROUNDS + ["aggregator"] * len(known))


def test_broker_traffic_holds_no_sample_weight_projector_model_name_or_secret(tapped):
    traffic = b"".join(stream for up, stream in tapped.streams if up)
    shared = SharedModel.from_bytes(tapped.federation.store.model(ROUNDS)).weights
    assert not any(travels(array, traffic) for array in shared.values() if array.size > 100)
    for name, model in MODELS.items():
        update = last_update(tapped, name)
        assert all(travels(each, traffic) for each in update.values() if each.size > 100), "it finds what does travel"
        assert model.encode() not in traffic
        stored = safetensors.numpy.load_file(tapped.folder / name / LEARNER_FILE)
        own = {
            key: array
            for key, array in stored.items()
            if key.startswith(("private.", "projector.")) and array.size > 100
        }
        assert {key.partition(".")[0] for key in own} == {"private", "projector"}
        assert not [key for key, array in own.items() if travels(array, traffic)]
        assert not any(travels(sample[8:], traffic) for sample in tapped.data[name].train.inputs()[:30])
        identity = json.loads((tapped.folder / name / "identity.json").read_text())
        for secret in (identity["private_key"], identity["invitation"]["secret"], str(tapped.folder)):
            assert secret.encode() not in traffic


def test_under_secure_aggregation_broker_traffic_holds_no_devices_update_count_or_score(secure):
    traffic, payloads = b"".join(stream for up, stream in secure.streams if up), payloads_of(secure)
    for name in MODELS:
        update = last_update(secure, name)
        assert not any(travels(array, traffic) for array in update.values() if array.size > 100)
        plain = flatten(update)
        sent = sorted((content for (sender, _), content in payloads.items() if sender == name), key=len)
        assert [len(content) < 1000 for content in sent] == [True] * 3 * ROUNDS + [False] * ROUNDS
        for content in sent[-ROUNDS:]:
            masked = protocol.signed(protocol.from_bytes(content))[: len(plain)]
            assert abs(np.corrcoef(masked, plain)[0, 1]) < 0.02
            assert masked.std() == pytest.approx(2**24 / 12**0.5, rel=0.01), "it is uniform over the whole ring"
    reports = [envelope.header.body for envelope in published(secure) if envelope.header.body.kind == "report"]
    offers = [report.offer for report in reports if report.offer]
    assert {(offer.samples, offer.loss, offer.accuracy, offer.seconds) for offer in offers} == {(0, None, None, 0)}
    assert all(done.accuracy > 0 and done.loss > 0 for done in secure.federation.history())
