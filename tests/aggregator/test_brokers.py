"""What the embedded broker and the generated Mosquitto configuration let a client do."""

import ssl

import psutil
import pytest

from benchmarks.fleet import tally
from benchmarks.fleet.crowd import LightDevice
from benchmarks.fleet.rig import MOSQUITTO, Rig, on_loopback, wait_for
from fedmrl.wire.access import Address, Login, down_topic, up_topic
from fedmrl.wire.invitation import Invitation
from tests.live.mqtt import Client

BROKERS = ["embedded", pytest.param("mosquitto", marks=pytest.mark.skipif(not MOSQUITTO, reason="needs mosquitto"))]
only_embedded = pytest.mark.parametrize("served", ["embedded"], indirect=True)


@pytest.fixture(scope="module", params=BROKERS)
def served(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("broker")
    settings = on_loopback(request.param) | {"rounds": 2, "heartbeat": 0.5}
    with tally.found(folder / "fed", **settings) as federation, Rig(folder) as rig:
        rig.serve(federation)
        wait_for(lambda: federation.status().broker_connected)
        yield rig, federation


def invited(federation, name):
    return Invitation.from_line(federation.invite([name], replace=True)[name]).broker


def as_aggregator(federation):
    return Client(federation.keys.own_access(federation.settings))


def test_a_device_reads_and_writes_only_its_own_topics(served):
    _, federation = served
    up, down = (lambda name: up_topic(federation.id, name)), (lambda name: down_topic(federation.id, name))
    posing = invited(federation, "eve")
    posing = posing.model_copy(update={"login": posing.login.model_copy(update={"username": "aggregator"})})
    with as_aggregator(federation) as hub, Client(invited(federation, "bob")) as bob, Client(posing) as eve:
        hub.listen(up("+"))
        bob.listen(down("bob"))
        for topic in ["#", "$SYS/#", up("+"), up("bob"), down("+"), down("bob"), down("eve")]:
            eve.listen(topic)
        for topic in [up("bob"), down("bob"), down("eve"), "elsewhere", up("eve")]:
            eve.say(topic, b"from eve")
        bob.say(up("bob"), b"from bob")
        wait_for(lambda: len(hub.heard) >= 2)
        for name in ("bob", "eve"):
            hub.say(down(name), b"from hub")
        wait_for(lambda: bob.heard and eve.heard)
    assert sorted(hub.heard) == [(up("bob"), b"from bob"), (up("eve"), b"from eve")]
    assert (bob.heard, eve.heard) == ([(down("bob"), b"from hub")], [(down("eve"), b"from hub")])


def test_nobody_logs_in_without_a_certificate_of_this_federation(served, tmp_path):
    _, federation = served
    access = invited(federation, "bob")
    with tally.found(tmp_path / "other") as other:
        foreign = invited(other, "bob").login
    plain = {"url": Address.parse(access.url)._replace(tls=False).url}
    for change in [{"login": Login(username="bob")}, {"login": foreign}, plain]:
        with Client(access.model_copy(update=change)) as client:
            assert not client.admitted
    with Client(access) as client:
        assert client.admitted


@only_embedded
def test_a_device_cannot_pose_as_the_broker(served, tmp_path):
    access = invited(served[1], "eve")
    (tmp_path / "eve.pem").write_text(access.login.certificate)
    impostor = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    impostor.load_cert_chain(tmp_path / "eve.pem")
    there, back = ssl.MemoryBIO(), ssl.MemoryBIO()
    ends = [access.tls_context().wrap_bio(back, there), impostor.wrap_bio(there, back, server_side=True)]
    with pytest.raises(ssl.SSLCertVerificationError, match="purpose"):
        for end in ends * 2:
            with pytest.raises(ssl.SSLWantReadError):
                end.do_handshake()


def test_a_revoked_device_loses_the_broker_too(served):
    rig, federation = served
    access = invited(federation, "gone")
    with Client(access) as client:
        assert client.admitted
        federation.revoke("gone")
        if federation.settings.broker:
            rig.kill("mosquitto")
            rig.mosquitto(federation)
        wait_for(lambda: client.closed)
    with Client(access) as client, Client(invited(federation, "bob")) as other:
        assert other.admitted and not client.admitted


@pytest.mark.parametrize(
    "message", [{"payload": bytes(70_000)}, {"payload": b"x", "retain": True}], ids=["big", "kept"]
)
def test_an_oversized_or_retained_message_ends_the_connection_and_reaches_nobody(served, message):
    _, federation = served
    with as_aggregator(federation) as hub, Client(invited(federation, "eve")) as eve:
        hub.listen(up_topic(federation.id, "+"))
        eve.paho.publish(up_topic(federation.id, "eve"), **message)
        wait_for(lambda: eve.closed)
        with Client(invited(federation, "bob")) as bob:
            bob.say(up_topic(federation.id, "bob"), b"after")
            wait_for(lambda: hub.heard)
    assert [payload for _, payload in hub.heard] == [b"after"]


@only_embedded
def test_wills_kept_sessions_and_a_taken_id_are_refused_and_disturb_nobody(served):
    _, federation = served
    eve = invited(federation, "eve")
    with as_aggregator(federation) as hub, Client(invited(federation, "bob"), client_id="bob") as bob:
        bob.listen(down_topic(federation.id, "bob"))
        for trick in [{"will": down_topic(federation.id, "bob")}, {"clean_session": False}, {"client_id": "bob"}]:
            with Client(eve, **trick) as client:
                assert not client.admitted
        hub.say(down_topic(federation.id, "bob"), b"still here")
        assert wait_for(lambda: bob.heard) == [(down_topic(federation.id, "bob"), b"still here")]


def test_a_flood_is_dropped_in_bounded_memory_and_rounds_go_on(served):
    rig, federation = served
    wait_for(lambda: federation.status().broker_connected)
    server, topic = psutil.Process(rig.processes["serve"].pid), up_topic(federation.id, "eve")
    before = peak = server.memory_info().rss
    with Client(invited(federation, "eve")) as eve:
        rig.run_crowd([LightDevice.invited_by(line, tally.count) for line in federation.invite(["d0", "d1"]).values()])
        for _ in range(50):  # 300 MB in all
            sent = [eve.paho.publish(topic, bytes(60_000)) for _ in range(100)]
            wait_for(sent[-1].is_published, pause=0.001)
            peak = max(peak, server.memory_info().rss)
        wait_for(lambda: federation.status().round == 2)
    assert tally.audit(federation) == [["d0", "d1"]] * 2
    assert wait_for(lambda: federation.status().dropped.get("malformed", 0) > 500)
    assert peak - before < 120e6
    assert "Traceback" not in rig.log("serve")
