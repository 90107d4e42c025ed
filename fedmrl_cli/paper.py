"""The commands that reproduce the paper and report on runs."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from fedmrl.errors import InputError
from fedmrl_cli.plain_text import print_table, printable
from fedmrl_cli.research import Device, Ray, Workers, comma_list

if TYPE_CHECKING:
    from simulator.paper.plan import Line
    from simulator.paper.running import Estimate

app = typer.Typer()

_CHOICE = "Only some cells"


@app.command()
def reproduce(
    exhibits: Annotated[list[str], Argument(metavar="WHAT...", help="table1, table3, fig3 to fig7, or all.")],
    out: Annotated[Path, Option(help="The folder for the runs and the report. The same command resumes it.")],
    budget: Annotated[str, Option(help="full is the paper's, reduced takes hours, quick fits a laptop.")] = "full",
    seeds: Annotated[int | None, Option(help="Three in the full budget, otherwise one.")] = None,
    rounds: Annotated[int | None, Option(help="For every run, in place of the budget's.")] = None,
    epochs: Annotated[int | None, Option(help="Likewise.")] = None,
    data: Annotated[str, Option(help="cifar10 or cifar100. Both by default.", rich_help_panel=_CHOICE)] = "",
    clients: Annotated[str, Option(help="10,50,100 by default.", rich_help_panel=_CHOICE)] = "",
    methods: Annotated[
        str, Option(help="Names or FILE.py:NAME, with commas. Add @edge for that recipe.", rich_help_panel=_CHOICE)
    ] = "",
    core: Annotated[
        bool,
        Option(
            "--core",
            help="Outside Table 1's last column, only Standalone, FedProto and FedMRL.",
            rich_help_panel=_CHOICE,
        ),
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the plan and its time, and stop.")] = False,
    keep_weights: Annotated[bool, Option("--keep-weights", help="Keep about 1 GB a run, for `export`.")] = False,
    device: Device = "auto",
    workers: Workers = None,
    ray: Ray = None,
) -> None:
    """Run the experiments behind the paper's tables and figures, and report on them."""
    import simulator
    from simulator.paper.running import RunsFailed

    if not all(count.isdecimal() for count in comma_list(clients)):
        raise InputError(f"--clients {clients}: give whole numbers with commas, such as 10,100.")
    try:
        simulator.reproduce(
            [name for text in exhibits for name in comma_list(text)],
            out,
            budget=budget,
            seeds=seeds,
            rounds=rounds,
            epochs=epochs,
            data=comma_list(data),
            clients=[int(count) for count in comma_list(clients)],
            methods=comma_list(methods),
            core=core,
            keep_weights=keep_weights,
            dry_run=dry_run,
            device=device,
            workers=workers,
            ray=ray,
            on_plan=_print_plan,
            on_estimate=_print_estimate,
        )
    except RunsFailed as error:
        if error.finished:
            report([out])
        raise
    if not dry_run:
        report([out])


@app.command()
def report(
    folders: Annotated[list[Path], Argument(metavar="RUN...", help="Folders of `simulate` or `reproduce`.")],
    out: Annotated[Path | None, Option(help="A folder. By default RUN/report, or for several ./report.")] = None,
) -> None:
    """Write one HTML page, with its tables as CSV, Markdown and LaTeX and its figures as PNG and PDF."""
    import simulator

    print(printable(str(simulator.report(folders, out))))


def _print_plan(lines: "list[Line]") -> None:
    for line in lines:
        print(printable(f"{line.exhibit}: {'; '.join(line.methods)}"))
    rows = [(line.exhibit, ", ".join(line.lengths), line.runs, line.new, f"{line.samples:,}") for line in lines]
    total = ("(all)", "", "", sum(line.new for line in lines), f"{sum(line.samples for line in lines):,}")
    print_table([("", "rounds x epochs", "runs", "still to run", "samples"), *rows, total], left=2)


def _print_estimate(estimate: "Estimate") -> None:
    workers = ", ".join(f"{count} on {device}" for device, count in Counter(estimate.workers).items())
    print(f"This takes about {estimate.in_words}, with these workers: {workers}.", flush=True)
