"""The one line that a device needs to join."""

import base64
import hmac
import zlib

from fedmrl.errors import InputError
from fedmrl.wire.access import BrokerAccess
from fedmrl.wire.messages import Hex32, Message, Name, Token

_PREFIX = "fedmrl1."
_LARGEST = 2**20


def proof(secret: str, federation: str, name: str, key: str) -> str:
    """Shows that the owner of `key` holds the invitation, whose secret never travels."""
    return hmac.new(bytes.fromhex(secret), f"{federation} {name} {key}".encode(), "sha256").hexdigest()


class Invitation(Message):
    federation: Token
    name: Name
    aggregator_key: Hex32
    secret: Hex32
    broker: BrokerAccess

    def to_line(self) -> str:
        packed = zlib.compress(self.model_dump_json(exclude_defaults=True).encode(), 9)
        return _PREFIX + base64.urlsafe_b64encode(packed).decode().rstrip("=")

    @classmethod
    def from_line(cls, line: str) -> "Invitation":
        """Line breaks, quotes and a name in front do no harm. zlib's checksum catches any other damage."""
        text = "".join(line.split()).strip("\"'")
        if text.count(_PREFIX) > 1:
            raise InputError("That is several invitations. Give each device its own line.")
        unpacker = zlib.decompressobj()
        try:
            content = unpacker.decompress(base64.urlsafe_b64decode(text.partition(_PREFIX)[2] + "=="), _LARGEST)
            if unpacker.eof and not unpacker.unused_data:
                return cls.model_validate_json(content)
        except (ValueError, zlib.error):
            pass
        raise InputError(
            f"The invitation is damaged or cut short. Copy the whole line that `fedmrl invite` printed: it starts with "
            f"{_PREFIX!r}."
        )
