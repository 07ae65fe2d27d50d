"""The order, bounds and retries of the lane behind the binds."""

import asyncio

import pytest

from berth.engine.api import ApiError
from berth.kube import backoff
from berth.kube import outbox as outbox_module
from berth.kube.outbox import WORKERS, WORKERS_WHEN_BEHIND, Outbox, Rank
from tests.support.eventually import consistently, eventually


@pytest.fixture
async def outbox(monkeypatch):
    monkeypatch.setattr(backoff, "LONGEST_SECONDS", 0.001)
    outbox = Outbox()
    outbox.written = []
    running = asyncio.create_task(outbox.run())
    yield outbox
    running.cancel()


def put(outbox, rank, key, text=None, failures=()):
    failures = list(failures)

    async def write():
        if failures:
            raise ApiError(failures.pop(0), "no")
        outbox.written.append(text or key)

    outbox.put(rank, key, write)


async def test_the_urgent_goes_first_and_the_latest_under_a_key_wins(outbox):
    put(outbox, Rank.ROUTINE, "scheduled")
    put(outbox, Rank.WARNING, "failed")
    put(outbox, Rank.STATUS, "pod", "old")
    put(outbox, Rank.STATUS, "pod", "new")
    put(outbox, Rank.STATUS, "deleted")
    outbox.drop("deleted")
    await eventually(lambda: outbox.written, equals=["new", "failed", "scheduled"])


async def test_good_news_is_shed_first(outbox, monkeypatch):
    monkeypatch.setattr(outbox_module, "EVENTS_KEPT", 2)
    for rank, key in [(Rank.WARNING, "w1"), (Rank.ROUTINE, "r1"), (Rank.ROUTINE, "r2"), (Rank.WARNING, "w2")]:
        put(outbox, rank, key)
    await eventually(lambda: outbox.written, equals=["w1", "w2"])
    assert outbox.shed == 2


async def test_only_conditions_are_written_while_binds_queue(outbox, monkeypatch):
    monkeypatch.setattr(outbox_module, "YIELD_SECONDS", 3600)
    outbox.make_way()
    put(outbox, Rank.WARNING, "event")
    put(outbox, Rank.STATUS, "condition")
    await eventually(lambda: outbox.written)
    await consistently(lambda: outbox.written, equals=["condition"], seconds=0.2)

    monkeypatch.setattr(outbox_module, "YIELD_SECONDS", 0)
    outbox.make_way()
    await eventually(lambda: outbox.written, equals=["condition", "event"])


@pytest.mark.parametrize(
    ("rank", "writes", "in_flight"),
    [(Rank.ROUTINE, 100, WORKERS), (Rank.ROUTINE, 1000, WORKERS_WHEN_BEHIND), (Rank.STATUS, 1000, WORKERS)],
)
async def test_only_a_pile_of_good_news_gets_more_workers(outbox, rank, writes, in_flight):
    async def hang():
        outbox.written.append(rank)
        await asyncio.Event().wait()

    for key in range(writes):
        outbox.put(rank, key, hang)
    await eventually(lambda: outbox.written)
    await consistently(lambda: len(outbox.written), equals=in_flight, seconds=0.1)


async def test_a_passing_failure_is_retried_and_a_lasting_one_counted(outbox):
    put(outbox, Rank.WARNING, "passes", failures=[500, 429, 409])
    put(outbox, Rank.WARNING, "refused", failures=[422])
    put(outbox, Rank.WARNING, "always fails", failures=[500] * 100)
    await eventually(lambda: (outbox.written, outbox.shed, len(outbox)), equals=(["passes"], 2, 0))
