"""A Mosquitto configuration that serves all later invitations: a client's certificate is its user name."""

import getpass
from pathlib import Path

from fedmrl.files import write_atomic
from fedmrl.wire.access import Address, down_topic, up_topic
from fedmrl.wire.envelope import LARGEST_PACKET
from fedmrl.wire.messages import AGGREGATOR

LARGEST_MQTT_PACKET = LARGEST_PACKET + 1024


def write_configuration(folder: Path, federation: str, address: Address) -> None:
    """`folder` also holds ca.pem, broker.pem and revoked.pem."""
    here = folder.resolve()
    write_atomic(
        folder / "mosquitto.conf",
        f"""\
# Start it with: mosquitto -c {here}/mosquitto.conf
# Started as root, Mosquitto becomes this user, who must be able to read the files below.
user {getpass.getuser()}
persistence false
retain_available false
set_tcp_nodelay true
max_packet_size {LARGEST_MQTT_PACKET}
allow_anonymous false
acl_file {here}/acl

listener {address.port}{f" {address.host}" if address.loopback else ""}
cafile {here}/ca.pem
certfile {here}/broker.pem
keyfile {here}/broker.pem
# `fedmrl revoke` rewrites this file. Restart Mosquitto to cut the revoked device off here too.
crlfile {here}/revoked.pem
require_certificate true
use_identity_as_username true
""",
    )
    write_atomic(
        folder / "acl",
        f"""\
user {AGGREGATOR}
topic read {up_topic(federation, "+")}
topic write {down_topic(federation, "+")}

pattern write {up_topic(federation, "%u")}
pattern read {down_topic(federation, "%u")}
""",
        secret=True,
    )
