"""The operator's commands."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedmrl.data.options import ReadOptions
from fedmrl.errors import InputError
from fedmrl_cli.data_options import DATA_HELP, reads_data
from fedmrl_cli.defence_options import Averaging, Epsilon, Secure

if TYPE_CHECKING:
    from aggregator.records import Device, Status

app = typer.Typer()

_PANEL = "Operator"
Fed = Annotated[Path, typer.Argument(metavar="FED", help="The federation's folder.")]
Rounds = Annotated[int | None, typer.Option(help="How many rounds to run.")]
Host = Annotated[str | None, typer.Option(help="The name at which devices reach this machine. Loopback by default.")]
Port = Annotated[int | None, typer.Option(help="The embedded broker's port.")]
HttpPort = Annotated[int | None, typer.Option(help="The port of the dashboard and the API.")]
Broker = Annotated[str | None, typer.Option(metavar="URL", help="Use your own broker: mqtts://HOST:PORT.")]
Username = Annotated[str | None, typer.Option(help="A user name on your own broker.")]
Password = Annotated[str | None, typer.Option(envvar="FEDMRL_BROKER_PASSWORD", help="Its password.")]
Certificate = Annotated[
    Path | None,
    typer.Option(exists=True, dir_okay=False, resolve_path=True, help="A client certificate and key (PEM) for it."),
]


@app.command(rich_help_panel=_PANEL)
@reads_data
def init(
    fed: Fed,
    reading: ReadOptions,
    like: Annotated[
        str | None, typer.Option(help=f"Data like the devices': {DATA_HELP} Or `check --json` output.")
    ] = None,
    classes: Annotated[str | None, typer.Option(help="All classes, as a,b,c.")] = None,
    host: Host = None,
    port: Port = None,
    http_port: HttpPort = None,
    broker: Broker = None,
    broker_ca: Annotated[
        str | None, typer.Option(help="Who signed its certificate: federation, system or a file.")
    ] = None,
    username: Username = None,
    password: Password = None,
    certificate: Certificate = None,
    recipe: Annotated[str | None, typer.Option(help="edge or paper.")] = None,
    rounds: Rounds = None,
    epochs: Annotated[int | None, typer.Option(help="Local epochs a round, instead of the recipe's.")] = None,
    batch_size: int | None = None,
    lr: float | None = None,
    seed: int | None = None,
    averaging: Averaging = None,
    epsilon: Epsilon = None,
    secure: Secure = False,
) -> None:
    """Make a federation: its task, keys, settings and first shared model."""
    import aggregator
    from fedmrl.data import describe

    names = [name.strip() for name in classes.split(",") if name.strip()] if classes else None
    with aggregator.init(
        fed,
        task := describe(like, names, reading),
        host=host,
        port=port,
        http_port=http_port,
        broker=broker,
        broker_ca=broker_ca if broker_ca in (None, "federation", "system") else str(Path(broker_ca).resolve()),
        broker_username=username,
        broker_password=password,
        broker_certificate=certificate and str(certificate),
        recipe=recipe,
        rounds=rounds,
        epochs=epochs,
        batch_size=batch_size,
        lr=lr,
        seed=seed,
        averaging=averaging,
        epsilon=epsilon,
        secure=secure or None,
    ) as federation:
        print(f"{fed}: {task.in_words()} in {len(task.classes)} classes. Settings are in {fed / 'federation.toml'}.")
        if federation.settings.broker and federation.settings.own_authority:
            _note(f"Start the broker with: mosquitto -c {fed / 'mosquitto' / 'mosquitto.conf'}")
    _note(f"Next: fedmrl invite {fed} NAME...   and   fedmrl serve {fed}")


@app.command(rich_help_panel=_PANEL)
def serve(
    fed: Fed,
    rounds: Rounds = None,
    min_clients: Annotated[int | None, typer.Option(help="Open a round only with this many devices online.")] = None,
    deadline: Annotated[float | None, typer.Option(metavar="SECONDS", help="How long a round waits.")] = None,
    participation: Annotated[float | None, typer.Option(help="The share of online devices selected.")] = None,
    host: Host = None,
    port: Port = None,
    http_port: HttpPort = None,
    broker: Broker = None,
    averaging: Averaging = None,
    epsilon: Epsilon = None,
    secure: Secure = False,
    exit_when_done: Annotated[
        bool, typer.Option("--exit-when-done", help="Exit once the devices have exported.")
    ] = False,
) -> None:
    """Run the rounds, the dashboard and the embedded broker. Settings given here are saved in federation.toml."""
    import aggregator

    aggregator.serve(
        fed,
        exit_when_done=exit_when_done,
        rounds=rounds,
        min_clients=min_clients,
        deadline=deadline,
        participation=participation,
        host=host,
        port=port,
        http_port=http_port,
        broker=broker,
        averaging=averaging,
        epsilon=epsilon,
        secure=secure or None,
    )


@app.command(rich_help_panel=_PANEL)
def invite(
    fed: Fed,
    names: Annotated[list[str], typer.Argument(metavar="NAME...", help="For many, use the shell: pi-{001..500}.")],
    replace: Annotated[bool, typer.Option("--replace", help="Void these devices' earlier invitations.")] = False,
    username: Username = None,
    password: Password = None,
    certificate: Certificate = None,
) -> None:
    """Print one invitation line for each device, in the order of the names."""
    from aggregator import Federation
    from fedmrl.wire.access import Login

    try:
        login = Login(username=username, password=password, certificate=certificate and certificate.read_text())
    except UnicodeError:
        raise InputError(f"{certificate}: is not a PEM file.") from None
    with Federation(fed) as federation:
        print(*federation.invite(names, replace=replace, login=login).values(), sep="\n")
        settings = federation.settings
    _note(f"Each line admits one device, within {settings.invitation_days:g} days. Keep it as secret as a password.")
    if settings.address.loopback:
        way = "--broker URL" if settings.broker else "--host NAME"
        _note(f"The broker is on loopback, which only this machine can reach. For other devices, serve with {way}.")


@app.command(rich_help_panel=_PANEL)
def revoke(fed: Fed, name: str) -> None:
    """Shut a device out, at once."""
    from aggregator import Federation

    with Federation(fed) as federation:
        federation.revoke(name)
        print(f"{name} is revoked.")
        if federation.settings.broker:
            how = "restart Mosquitto" if federation.settings.own_authority else "delete its login there"
            _note(f"The aggregator now ignores it. To cut it off from the broker too, {how}.")


@app.command(rich_help_panel=_PANEL)
def status(fed: Fed, as_json: Annotated[bool, typer.Option("--json")] = False) -> None:
    """Show the rounds, what the federation waits for, and each device."""
    from aggregator import Federation

    with Federation(fed) as federation:
        found, devices = federation.status(), federation.devices()
    if as_json:
        listed = [device.model_dump(mode="json") for device in devices]
        print(json.dumps(found.model_dump(mode="json") | {"devices": listed}, indent=2))
    else:
        _print_status(found, devices)


@app.command(rich_help_panel=_PANEL)
def pause(fed: Fed) -> None:
    """Let the open round finish, and open no new one."""
    from aggregator import Federation

    with Federation(fed) as federation:
        federation.pause()
    print("Paused.")


@app.command(rich_help_panel=_PANEL)
def resume(fed: Fed) -> None:
    """Go on after a pause or a rollback."""
    from aggregator import Federation

    with Federation(fed) as federation:
        federation.resume()
    print("Resumed.")


@app.command(rich_help_panel=_PANEL)
def extend(fed: Fed, rounds: Annotated[int, typer.Argument(min=1, help="How many more.")]) -> None:
    """Plan more rounds."""
    from aggregator import Federation

    with Federation(fed) as federation:
        federation.extend(rounds)
        print(f"The federation now ends after round {federation.settings.rounds}.")


@app.command(rich_help_panel=_PANEL)
def rollback(fed: Fed, round: Annotated[int, typer.Argument(min=0, help="The last round to keep.")]) -> None:
    """Return the shared model to an earlier round, and pause."""
    from aggregator import Federation

    with Federation(fed) as federation:
        federation.roll_back(round)
    print(f"Back at round {round}, and paused. Go on with: fedmrl resume {fed}")


@app.command(rich_help_panel=_PANEL)
def add_class(fed: Fed, names: Annotated[list[str], typer.Argument(metavar="CLASS...")]) -> None:
    """Add classes to the task, also while it runs."""
    from aggregator import Federation

    with Federation(fed) as federation:
        federation.add_classes(names)
        print(f"The task now has {len(federation.status().task.classes)} classes.")


@app.command(rich_help_panel=_PANEL)
def backup(fed: Fed, target: Annotated[Path, typer.Argument(help="A new folder.")]) -> None:
    """Copy the federation as of one instant, also while it runs. To restore it, serve the copy."""
    from aggregator import Federation

    with Federation(fed) as federation:
        federation.back_up(target)
    print(target)


def _print_status(status: "Status", devices: list["Device"]) -> None:
    paused = " (paused)" if status.paused and status.doing != "paused" else ""
    print(f"{status.round} of {status.rounds} rounds finished: {status.doing}{paused}")
    if status.accuracy is not None:
        print(f"Validation accuracy in the last round: {status.accuracy:.1f}%")
    if budget := status.defences.epsilon:
        spent = status.privacy
        left = f", with {spent.rounds_left} rounds left" if spent else ""
        print(f"Privacy: epsilon {spent.epsilon if spent else 0:.3g} of {budget:g} is spent{left}")
    if status.defences.secure:
        print(f"Secure aggregation: only sums of {status.defences.secure_minimum} or more devices are revealed")
    width = max([6, *(len(device.name) for device in devices)])
    print(f"\n{'device':{width}}  state      score  updates  last error" if devices else "No device is invited yet.")
    for device in devices:
        score = "" if device.score is None else f"{device.score:.1f}"
        remarks = "; ".join(filter(None, [device.stands_out and f"stands out ({device.stands_out})", device.error]))
        line = f"{device.name:{width}}  {device.state.value:9}  {score:>5}  {device.updates:7}  {remarks}"
        print(line.rstrip())


def _note(text: str) -> None:
    print(text, file=sys.stderr)
