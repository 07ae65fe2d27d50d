"""`berth demo`."""

from typing import Annotated

import typer

from berth.cli import options


def command(
    keep: Annotated[
        bool, typer.Option("--keep", help="Stay up until Ctrl-C, with a kubeconfig and the inspection page.")
    ] = False,
) -> None:
    """See Berth place pods on a throwaway cluster on this machine. Your own cluster is never used."""
    import asyncio

    from berth.demo.tour import Tour
    from berth.insight.terminal import new_console

    with options.plain_errors():
        raise typer.Exit(asyncio.run(Tour(new_console(), keep).run()))
