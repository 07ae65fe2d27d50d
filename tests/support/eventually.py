"""Waiting for something that another process does.

await eventually(lambda: "reloaded" in daemon.log())
await eventually(lambda: daemon.metric("berth_claims"), equals=0)
await consistently(lambda: cluster.node_of("p1"), equals=None, seconds=1)

A probe is a function or coroutine function. It passes by returning something true, or `equals` if that is given.
"""

import asyncio
import inspect
import time

PATIENCE_SECONDS = 30
_ANY_TRUE_VALUE = object()


async def eventually(probe, *, equals=_ANY_TRUE_VALUE, seconds=PATIENCE_SECONDS):
    """Repeats the probe until it passes, and returns its value. An assertion that fails in it means "not yet"."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            return await _check(probe, equals)
        except AssertionError as failure:
            if time.monotonic() > deadline:
                failure.add_note(f"still so after {seconds} s")
                raise
        await asyncio.sleep(0.05)


async def consistently(probe, *, equals=_ANY_TRUE_VALUE, seconds=1):
    """Fails as soon as the probe does."""
    deadline = time.monotonic() + seconds
    await _check(probe, equals)
    while time.monotonic() < deadline:
        await asyncio.sleep(0.05)
        await _check(probe, equals)


async def _check(probe, equals):
    value = probe()
    if inspect.isawaitable(value):
        value = await value
    if equals is _ANY_TRUE_VALUE:
        assert value, f"got {value!r}"
    else:
        assert value == equals, f"got {value!r}, not {equals!r}"
    return value
