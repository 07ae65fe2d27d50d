"""`berth top`."""

from typing import Annotated

import typer

from berth.cli import options
from berth.cli.options import Format


def command(
    nodes: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NODE]...", help="Names, or patterns such as 'gpu-*'. By default all."),
    ] = None,
    output: options.Output = Format.TEXT,
    saved: options.Saved = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Show every card and core, with the pods that hold it."""
    import asyncio

    from berth.insight.drawing.nodes import draw_nodes
    from berth.insight.occupancy import map_nodes
    from berth.insight.sources import bare_engine

    with options.plain_errors():
        engine = bare_engine()
        asyncio.run(options.load_cluster(engine, saved, kubeconfig, context, with_classes=False))
        maps = map_nodes(engine.ledger.states(), nodes or ())
        options.print_answer(output, {"nodes": maps}, draw_nodes(maps))
