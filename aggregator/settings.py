"""federation.toml, the operator's one settings file. Its comments are the descriptions below."""

import difflib
import textwrap
from pathlib import Path
from typing import Annotated, Any, Literal

import tomlkit
from pydantic import Field, ValidationError, field_validator
from tomlkit.exceptions import TOMLKitError

from fedmrl.defences import Defences
from fedmrl.errors import InputError, invalid
from fedmrl.files import write_atomic
from fedmrl.recipes import DEFAULT_RECIPE, Recipe, recipe_for
from fedmrl.wire.access import Address

MOST_ROUNDS = 1_000_000
Port = Annotated[int, Field(ge=1, le=65535)]
Host = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.:-]{1,253}$")]


class Settings(Defences):
    format: Literal[1] = 1
    """The version of this folder's layout."""

    rounds: int = Field(50, ge=1, le=MOST_ROUNDS)
    """How many rounds to run. A running `serve` follows changes from here down to `invitation_days`."""
    min_clients: int = Field(2, ge=1)
    """A round opens only when this many devices are online."""
    participation: float = Field(1.0, gt=0, le=1)
    """The share of the online devices that a round selects."""
    deadline: float = Field(300.0, gt=0, le=30 * 86400)
    """Seconds that a round waits for the devices it selected."""
    quorum: float = Field(0.5, gt=0, le=1)
    """The share of them that must have delivered for the round to close on its deadline."""
    averaging: Literal["mean", "bounded", "trimmed"] | None = Field(None, examples=["bounded"])
    """How updates are combined: "mean", "bounded" or "trimmed". Without it, as the recipe says."""
    heartbeat: float = Field(5.0, ge=0.1, le=3600)
    """Seconds between a device's reports. A large fleet or a limited broker lengthens it."""
    keep_models: int = Field(20, ge=1)
    """How many of the latest shared models stay on disk, to roll back to."""
    invitation_days: float = Field(7.0, gt=0, le=3650)
    """How long a new invitation stays usable."""

    host: Host = "127.0.0.1"
    """The name or address at which devices reach the embedded broker. Any but loopback opens it to the network."""
    port: Port = 8883
    """The embedded broker's port."""
    http_host: Host = "127.0.0.1"
    """Where the dashboard and the API listen. They speak plain HTTP: reach them through SSH or a TLS proxy."""
    http_port: Port = 8780
    """Their port."""

    broker: str = ""
    """Your own broker, as mqtts://HOST:PORT. Empty runs the embedded one."""
    broker_ca: str = "federation"
    """Who signed its certificate: "federation" (as in mosquitto/mosquitto.conf), "system", or a PEM file."""
    broker_username: str = ""
    """The aggregator's login there, if it needs one."""
    broker_password: str = ""
    broker_certificate: str = ""
    """A PEM file with the aggregator's client certificate and key, if the broker issues its own."""
    broker_messages_per_second: float = Field(0, ge=0)
    """What the broker allows one connection; 0 is no limit. AWS IoT: 100 messages and 524288 bytes."""
    broker_bytes_per_second: float = Field(0, ge=0)

    recipe: str = DEFAULT_RECIPE
    """How devices train. This and the next few are fixed by `init`."""
    seed: int = Field(0, ge=0, lt=2**63)
    epochs: int | None = None
    batch_size: int | None = None
    lr: float | None = None

    @field_validator("averaging", "recipe", mode="before")
    @classmethod
    def _lower_case(cls, name: Any) -> Any:
        return name.strip().lower() if isinstance(name, str) else name

    @field_validator("host", "http_host")
    @classmethod
    def _has_no_port(cls, host: str) -> str:
        if host.count(":") == 1:
            raise ValueError("give the name or address alone; the port has its own setting")
        return host

    @property
    def address(self) -> Address:
        return Address.parse(self.broker) if self.broker else Address(self.host, self.port)

    @property
    def own_authority(self) -> bool:
        """Whether the broker and its clients know each other by the federation's own certificates."""
        return not self.broker or (self.address.tls and self.broker_ca == "federation")

    @property
    def defences(self) -> Defences:
        return Defences(**self.model_dump(include=set(Defences.model_fields)))

    def averaged(self, recipe: Recipe) -> Recipe:
        """The recipe as the aggregator follows it."""
        return self.defences.fit(recipe.model_copy(update={"averaging": self.averaging or recipe.averaging}))

    def training_recipe(self) -> Recipe:
        return recipe_for(self.recipe, epochs=self.epochs, batch_size=self.batch_size, lr=self.lr)

    @classmethod
    def checked(cls, values: dict[str, Any], where: str) -> "Settings":
        for key in values.keys() - cls.model_fields.keys():
            hint = "".join(f" Did you mean {near!r}?" for near in difflib.get_close_matches(key, cls.model_fields, 1))
            raise InputError(f"{where}: {key!r} is not a setting.{hint}")
        try:
            settings = cls(**values)
        except ValidationError as error:
            raise invalid(where, error) from None
        settings.averaged(settings.training_recipe())
        if settings.broker:
            Address.parse(settings.broker)
        return settings

    def to_toml(self) -> str:
        document, fields = tomlkit.document(), type(self).model_fields
        for key in sorted(fields, key=Defences.model_fields.__contains__):
            value, field = getattr(self, key), fields[key]
            if description := field.description:
                if document:
                    document.add(tomlkit.nl())
                fixed = " Fixed once a device has joined." if key in Defences.model_fields else ""
                for line in textwrap.wrap(description + fixed, 98):
                    document.add(tomlkit.comment(line))
            if value is not None:
                document.add(key, value)
            elif field.examples:
                document.add(tomlkit.comment(tomlkit.dumps({key: field.examples[0]}).strip()))
        return document.as_string()


def read_settings(path: Path) -> Settings:
    if not (values := _parse(path).unwrap()):
        raise InputError(f"{path}: is empty. Restore it, or write `format = 1` in it to take every default.")
    return Settings.checked(values, str(path))


def change_settings(path: Path, changes: dict[str, Any]) -> None:
    """Rewrite some values and keep the operator's comments."""
    document = _parse(path)
    document.update(changes)
    write_atomic(path, document.as_string(), secret=True)


def _parse(path: Path) -> tomlkit.TOMLDocument:
    try:
        return tomlkit.parse(path.read_text(encoding="utf-8-sig"))
    except (OSError, UnicodeError, TOMLKitError) as error:
        raise InputError(f"{path}: cannot be read: {error}") from None
