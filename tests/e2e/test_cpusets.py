"""Pinned CPUs and NUMA shares on a real API server, where the pods' annotations are their only record."""

import json
from pathlib import Path

import yaml

from tests.plugins.numa.machines import LSR, NUMA, STATUS

EXAMPLES = Path(__file__).parents[2] / "config/pods"


async def note(cluster, name):
    return json.loads((await cluster.bound(name))["metadata"]["annotations"][STATUS])


def share(zone, **resources):
    return [{"node": zone, "resources": resources}]


async def test_cpusets_and_shares_are_rebuilt_after_a_restart(cluster):
    await cluster.add_node("a", cpus={"sockets": 2}, labels={NUMA: "SingleNUMANode"})
    daemon = await cluster.start_daemon()
    await cluster.add_pod("pinned", {"cpu": 4}, labels=LSR)
    assert await note(cluster, "pinned") == {"cpuset": "0-3", "numaNodeResources": share(0, cpu="4")}
    await cluster.add_pod("shared", {"cpu": 6})
    assert await note(cluster, "shared") == {"numaNodeResources": share(1, cpu="6")}

    await daemon.restart()
    await cluster.add_pod("after", {"cpu": 2}, labels=LSR)
    assert await note(cluster, "after") == {"cpuset": "4-5", "numaNodeResources": share(0, cpu="2")}
    await cluster.add_pod("waiting", {"cpu": 4}, labels=LSR)
    await cluster.pending("waiting", "Unaligned NUMA Hint")

    await cluster.finish("pinned")
    assert (await note(cluster, "waiting"))["cpuset"] == "0-3"


async def test_the_example_pods_get_what_the_manual_shows(cluster):
    async def place(name):
        manifest = yaml.safe_load((EXAMPLES / f"{name}.yaml").read_text())
        manifest["metadata"]["namespace"] = "default"
        await cluster.apply(manifest)
        status = await note(cluster, name)
        await cluster.delete(name)
        await cluster.gone(name)
        return status

    await cluster.add_node("a", cpus={"sockets": 2}, gpus={"count": 1, "numa": [1]})
    await cluster.start_daemon()
    assert await place("pinned-cores") == {"cpuset": "0-3"}
    assert await place("pinned-spread") == {"cpuset": "0,2,4,6"}
    assert await place("single-numa-node") == {"cpuset": "8-11", "numaNodeResources": share(1, cpu="4", memory="8Gi")}
