"""Moving over from another scheduler and back, by sharing its name and its Lease, as docs/migrating.md has it.

kube-scheduler plays the other one: koord-scheduler is built on it, and elects its leader with the same code.
"""

import signal

from tests.support.audit import minors
from tests.support.daemon import write_configuration
from tests.support.eventually import eventually

NAME = "koord-scheduler"
SHARED = {
    "leaderElection": {
        "leaderElect": True,
        "resourceName": NAME,
        "resourceNamespace": "kube-system",
        "retryPeriod": "500ms",
    },
    "profiles": [{"schedulerName": NAME}],
}


async def test_one_scheduler_at_a_time_places_the_same_pods(cluster, tmp_path):
    config = write_configuration(tmp_path / "other.yaml", cluster.kubeconfig, config=SHARED)

    async def start_the_other():
        return await cluster.start_program("kube-scheduler", f"--config={config}", "--secure-port=0")

    async def placed_by_berth(name):
        await cluster.add_pod(name, {"koordinator.sh/gpu": 25}, scheduler=NAME)
        return bool(minors(await cluster.bound(name)))  # only Berth names a card

    await cluster.add_node("a", gpus={"count": 2})
    other = await start_the_other()
    assert not await placed_by_berth("before")

    berth = await cluster.start_daemon(config=SHARED)
    assert not await placed_by_berth("beside")
    assert await berth.metric("berth_leader") == 0

    other.signal(signal.SIGTERM)
    await eventually(lambda: other.exit_code is not None)
    assert await placed_by_berth("after")

    other = await start_the_other()
    await eventually(lambda: "attempting to acquire leader lease" in other.log().lower())
    assert await placed_by_berth("still")

    assert await berth.stop() == 0
    assert not await placed_by_berth("back")
