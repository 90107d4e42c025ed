import stat

import pytest

from benchmarks.fleet import tally
from edge_client.identity import Identity
from fedmrl.errors import InputError


@pytest.fixture
def joined(tmp_path):
    with tally.found(tmp_path / "fed") as federation:
        line = federation.invite(["d0"])["d0"]
        Identity.of(tmp_path, line).save(tmp_path)
        yield federation, line


def test_a_device_keeps_its_key_with_no_invitation_the_same_one_or_a_replacement(joined, tmp_path):
    federation, line = joined
    first = Identity.of(tmp_path)
    renewed = Identity.of(tmp_path, federation.invite(["d0"], replace=True)["d0"])
    assert Identity.of(tmp_path, line) == first
    assert renewed.private_key == first.private_key
    assert renewed.invitation.secret != first.invitation.secret
    assert stat.S_IMODE((tmp_path / "identity.json").stat().st_mode) == 0o600


def test_another_devices_invitation_is_refused_by_name(joined, tmp_path):
    with pytest.raises(InputError, match=r"belongs to 'd0' .* is for 'd1'"):
        Identity.of(tmp_path, joined[0].invite(["d1"])["d1"])


def test_a_moved_broker_is_remembered_and_tls_cannot_be_dropped(joined, tmp_path):
    Identity.of(tmp_path, None, "mqtts://new-host").save(tmp_path)
    assert Identity.of(tmp_path, joined[1]).access.url == "mqtts://new-host:8883"
    with pytest.raises(InputError, match="no TLS"):
        Identity.of(tmp_path, None, "mqtt://new-host")


def test_a_new_folder_needs_an_invitation(tmp_path):
    with pytest.raises(InputError, match="--invite"):
        Identity.of(tmp_path)
