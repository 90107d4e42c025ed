"""The options of the defences, which `init`, `serve` and `simulate` share."""

from typing import Annotated

from typer import Option

_PANEL = "Defences"

Averaging = Annotated[
    str | None,
    Option(
        help="mean, bounded or trimmed. The recipe's by default.",
        parser=str.lower,
        metavar="RULE",
        rich_help_panel=_PANEL,
    ),
]
Epsilon = Annotated[
    float | None, Option(help="Differential privacy for each device: the budget of all rounds.", rich_help_panel=_PANEL)
]
Delta = Annotated[
    float | None, Option(help="The chance that its bound fails. 1e-5 by default.", rich_help_panel=_PANEL)
]
PrivacyClip = Annotated[
    float | None,
    Option(help="The norm that it clips updates to. By default one that suits the noise.", rich_help_panel=_PANEL),
]
Secure = Annotated[bool, Option("--secure", help="Reveal only the sum of a round's updates.", rich_help_panel=_PANEL)]
SecureMinimum = Annotated[
    int | None, Option(help="The fewest devices in such a sum. Three by default.", rich_help_panel=_PANEL)
]
