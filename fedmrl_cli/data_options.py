"""The options that describe data, defined once for every command that reads some."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer
from pydantic import ValidationError

from fedmrl.data.options import ReadOptions
from fedmrl.errors import invalid

DATA_HELP = "digits, cifar10, cifar100, fashion-mnist, an image folder, a CSV file or a folder of them, or an .npz."


def reads_data(command: Callable[..., None]) -> Callable[..., None]:
    """Show a command's `reading: ReadOptions` parameter as one option for each of its fields."""

    @functools.wraps(command)
    def with_reading(**arguments: Any) -> None:
        given = {name: value for name in ReadOptions.model_fields if (value := arguments.pop(name)) is not None}
        try:
            reading = ReadOptions(**given)
        except ValidationError as error:
            raise invalid("data options", error) from None
        command(reading=reading, **arguments)

    parameters = [parameter for name, parameter in inspect.signature(command).parameters.items() if name != "reading"]
    for name, field in ReadOptions.model_fields.items():
        kind = list[str] | None if name == "ignore" else field.annotation
        option = Annotated[kind, typer.Option(help=field.description, rich_help_panel="Data")]  # type: ignore[valid-type]
        parameters.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=option))
    with_reading.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_reading.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_reading
