"""A federation's keys and certificates, as files in its folder."""

import re
import secrets
import ssl
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from aggregator.certificates import Authority
from aggregator.settings import Settings
from fedmrl.errors import InputError
from fedmrl.files import make_folder, write_atomic
from fedmrl.wire.access import BrokerAccess, Login
from fedmrl.wire.messages import AGGREGATOR

KEYS, BROKER_FILES = Path("keys"), Path("mosquitto")

Key = TypeVar("Key")


@dataclass(frozen=True)
class Keys:
    folder: Path
    """The federation's."""

    def create(self, federation: str) -> None:
        authority = Authority.create(federation)
        make_folder(self.folder / KEYS, secret=True)
        make_folder(self.folder / BROKER_FILES)
        for file, content in {
            KEYS / "authority.pem": authority.private_pem(),
            KEYS / "aggregator.pem": authority.certify_client(AGGREGATOR).private_pem(),
            KEYS / "signing.key": Ed25519PrivateKey.generate().private_bytes_raw().hex(),
            KEYS / "token": secrets.token_hex(24),
            BROKER_FILES / "broker.pem": authority.certify_broker().private_pem(),
        }.items():
            write_atomic(self.folder / file, content, secret=True)
        write_atomic(self.folder / BROKER_FILES / "ca.pem", authority.public_pem())
        self.list_revoked([])

    def authority(self) -> Authority:
        return self._key("authority.pem", lambda text: Authority.from_pem(text.encode()))

    def signing_key(self) -> Ed25519PrivateKey:
        return self._key("signing.key", lambda text: Ed25519PrivateKey.from_private_bytes(bytes.fromhex(text)))

    def token(self) -> str:
        token = self._read(KEYS / "token").strip()
        if not re.fullmatch(r"[A-Za-z0-9_-]{32,}", token):
            raise InputError(f"{self.folder / KEYS / 'token'}: must hold at least 32 random letters and digits.")
        return token

    def list_revoked(self, serials: Iterable[str]) -> None:
        write_atomic(self.folder / BROKER_FILES / "revoked.pem", self.authority().revocation_list(serials))

    def own_access(self, settings: Settings) -> BrokerAccess:
        """How the aggregator itself logs in to the broker."""
        own = KEYS / "aggregator.pem" if settings.own_authority else settings.broker_certificate
        login = Login(
            username=settings.broker_username or None,
            password=settings.broker_password or None,
            certificate=self._read(own) if own else None,
        )
        return self.access(settings, login)

    def access(self, settings: Settings, login: Login) -> BrokerAccess:
        if settings.own_authority:
            authority = self._read(BROKER_FILES / "ca.pem")
        elif settings.address.tls and settings.broker_ca != "system":
            authority = self._read(settings.broker_ca)
        else:
            authority = None
        access = BrokerAccess(
            url=settings.address.url,
            authority=authority,
            check_hostname=not settings.own_authority,
            login=login,
            messages_per_second=settings.broker_messages_per_second,
            bytes_per_second=settings.broker_bytes_per_second,
        )
        try:
            access.tls_context()
        except (ssl.SSLError, TypeError) as error:
            raise InputError(
                f"The broker's CA or the client certificate cannot be used ({error}). Each must be PEM, and the "
                "certificate's file must also hold its unencrypted key."
            ) from None
        return access

    def _key(self, name: str, parse: Callable[[str], Key]) -> Key:
        try:
            return parse(self._read(KEYS / name))
        except ValueError:
            raise InputError(f"{self.folder / KEYS / name}: is damaged. Restore it from a backup.") from None

    def _read(self, file: Path | str) -> str:
        try:
            return (self.folder / file).read_text()
        except (OSError, UnicodeError) as error:
            raise InputError(f"{self.folder / file}: cannot be read ({error}).") from None
