"""Who a device is: its invitation and the signing key that it made for itself."""

from functools import cached_property
from pathlib import Path
from typing import Literal

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from pydantic import ValidationError

from fedmrl.errors import InputError, invalid
from fedmrl.files import write_atomic
from fedmrl.wire.access import Address, BrokerAccess
from fedmrl.wire.invitation import Invitation
from fedmrl.wire.messages import Hex32, Message

_FILE = "identity.json"


class Identity(Message):
    format: Literal[1] = 1
    invitation: Invitation
    private_key: Hex32
    broker_url: str | None = None
    """Where the broker has moved since the invitation was made."""

    @classmethod
    def fresh(cls, invitation: Invitation) -> "Identity":
        return cls(invitation=invitation, private_key=Ed25519PrivateKey.generate().private_bytes_raw().hex())

    @classmethod
    def of(cls, folder: Path, line: str | None = None, broker_url: str | None = None) -> "Identity":
        """The folder's identity, made or renewed by an invitation. Nothing is written until `save`."""
        invitation, file = Invitation.from_line(line) if line is not None else None, folder / _FILE
        if cls.is_in(folder):
            try:
                identity = cls.model_validate_json(file.read_bytes())
            except ValidationError as error:
                raise invalid(str(file), error) from None
        elif invitation:
            identity = cls.fresh(invitation)
        else:
            raise InputError(f"{folder}: has not joined a federation. Pass the line from `fedmrl invite` as --invite.")
        if invitation and invitation != (earlier := identity.invitation):
            if (invitation.federation, invitation.name) != (earlier.federation, earlier.name):
                raise InputError(
                    f"{folder}: belongs to {earlier.name!r} of federation {earlier.federation}, but the invitation is "
                    f"for {invitation.name!r} of {invitation.federation}. Use another folder for it."
                )
            identity = cls(invitation=invitation, private_key=identity.private_key)
        if broker_url:
            if Address.parse(identity.invitation.broker.url).tls and not Address.parse(broker_url).tls:
                raise InputError(f"{broker_url}: has no TLS, which this invitation requires. Write mqtts://HOST:PORT.")
            identity = identity.model_copy(update={"broker_url": Address.parse(broker_url).url})
        return identity

    @staticmethod
    def is_in(folder: Path) -> bool:
        return (folder / _FILE).is_file()

    def save(self, folder: Path) -> None:
        write_atomic(folder / _FILE, self.model_dump_json(indent=2), secret=True)

    @cached_property
    def key(self) -> Ed25519PrivateKey:
        return Ed25519PrivateKey.from_private_bytes(bytes.fromhex(self.private_key))

    @property
    def access(self) -> BrokerAccess:
        broker = self.invitation.broker
        return broker.model_copy(update={"url": self.broker_url or broker.url})
