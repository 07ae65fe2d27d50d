"""`berth audit`."""

import typer

from berth.cli import options
from berth.cli.options import Format


def command(
    output: options.Output = Format.TEXT,
    saved: options.Saved = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Look for cards and CPUs given out twice, pods on sick devices and stale locks. Exits 1 on a finding."""
    import asyncio
    import time

    from berth.insight.drawing.findings import draw_audit
    from berth.insight.findings import audit
    from berth.insight.sources import bare_engine

    with options.plain_errors():
        engine = bare_engine()
        asyncio.run(options.load_cluster(engine, saved, kubeconfig, context, with_classes=False))
        result = audit(engine, time.time())
        options.print_answer(output, result, draw_audit(result))
    if result.findings:
        raise typer.Exit(1)
