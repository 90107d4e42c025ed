"""How to reach a broker and log in there, and the topics that a federation uses on it."""

import ipaddress
import ssl
import tempfile
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from fedmrl.errors import InputError
from fedmrl.wire.messages import Message


def up_topic(federation: str, device: str) -> str:
    return f"fedmrl/v1/{federation}/up/{device}"


def down_topic(federation: str, device: str) -> str:
    return f"fedmrl/v1/{federation}/down/{device}"


class Address(NamedTuple):
    host: str
    port: int
    tls: bool = True

    @classmethod
    def parse(cls, url: str) -> "Address":
        try:
            parts = urlsplit(url.strip())
            port = parts.port or {"mqtts": 8883, "mqtt": 1883}[parts.scheme]
            if (
                parts.scheme in ("mqtts", "mqtt")
                and parts.hostname
                and not parts.username
                and not parts.path.strip("/")
            ):
                return cls(parts.hostname.encode("idna").decode(), port, parts.scheme == "mqtts")
        except (KeyError, ValueError):
            pass
        raise InputError(
            f"{url.rpartition('@')[2]!r} is not a broker's address. Write mqtts://HOST:PORT, or mqtt://HOST:PORT "
            "for one without TLS, with no user name or password in it."
        )

    @property
    def authority(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def url(self) -> str:
        return f"{'mqtts' if self.tls else 'mqtt'}://{self.authority}"

    @property
    def loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"


class Login(Message):
    username: str | None = None
    password: str | None = None
    certificate: str | None = None
    """A client certificate and its private key, as PEM."""


class BrokerAccess(Message):
    url: str
    authority: str | None = None
    """The CA that signed the broker's certificate, as PEM. None trusts the system's."""
    check_hostname: bool = True
    """Off under the federation's own CA, which signs only one server: so the broker may change its address."""
    login: Login = Login()
    messages_per_second: float = 0
    bytes_per_second: float = 0
    """What the broker allows one connection. Zero is no limit."""

    def tls_context(self) -> ssl.SSLContext | None:
        if not Address.parse(self.url).tls:
            return None
        context = ssl.create_default_context(cadata=self.authority)
        context.check_hostname = self.check_hostname
        if self.login.certificate:
            with tempfile.TemporaryDirectory() as private:  # The ssl module reads keys only from files.
                file = Path(private, "login.pem")
                file.write_text(self.login.certificate)
                context.load_cert_chain(file, password="")
        return context
