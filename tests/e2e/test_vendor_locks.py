"""Node locks, on a real API server and against the stand-in for Cambricon's device plugin."""

import asyncio
from datetime import UTC, datetime

import pytest

from berth.sandbox.cambricon import INSTANCE, LOCK, CambriconPlugin, cambricon_node, smlu_requests
from berth.sandbox.manifests import pod_group
from tests.support.eventually import eventually

SMLU = smlu_requests(10, 4)
NODE_A = "/api/v1/nodes/a"


async def add_nodes(cluster, names):
    """Returns their plugins, which do nothing until a kubelet is started."""
    for name in names:
        await cluster.apply(*cambricon_node(name, cards=2))
    return [CambriconPlugin(cluster.client, name, seconds_per_call=0.02) for name in names]


async def start_behind_link(cluster):
    link = await cluster.start_link()
    return link, await cluster.start_daemon(kubeconfig=link.kubeconfig)


async def holder(cluster, node="a"):
    text = (await cluster.node(node))["metadata"].get("annotations", {}).get(LOCK)
    return text and text.rpartition(",")[2]


async def set_lock(cluster, pod):
    text = pod and f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ},default,{pod}"
    await cluster.patch(NODE_A, {"metadata": {"annotations": {LOCK: text}}})


async def all_served(cluster, plugins, names):
    async def served():
        pods = await cluster.pods()
        return {pod["metadata"]["name"] for pod in pods if INSTANCE in pod["metadata"].get("annotations", {})}

    await eventually(served, equals=set(names), seconds=60)
    assert sorted(instance.pod for plugin in plugins for instance in plugin.instances) == sorted(names)
    assert [refusal for plugin in plugins for refusal in plugin.refusals] == []
    assert max(plugin.most_candidates for plugin in plugins) == 1


async def test_forty_pods_at_once_all_get_their_instance(cluster):
    plugins, names = await add_nodes(cluster, "abcd"), [f"p{number}" for number in range(40)]
    await cluster.start_kubelet(*plugins)
    # A pod that sat out a backoff would outlast the test.
    await cluster.start_daemon(config={"podInitialBackoffSeconds": 600, "podMaxBackoffSeconds": 600})
    await asyncio.gather(*(cluster.add_pod(name, SMLU) for name in names))
    await all_served(cluster, plugins, names)


async def test_a_refused_bind_gives_the_lock_back(cluster):
    await add_nodes(cluster, "a")
    link, _ = await start_behind_link(cluster)
    bind = link.hold("POST", "/pods/p1/binding")
    link.refuse("POST", "/pods/p1/binding", 403, times=None)
    await cluster.add_pod("p1", SMLU)
    await bind.matched()
    assert await holder(cluster) == "p1"
    await cluster.patch("p1", {"metadata": {"labels": {"so-that": "the-held-binding-conflicts"}}})
    bind.release()
    await cluster.pending("p1", "binding to a failed")
    await eventually(lambda: holder(cluster), equals=None)
    await cluster.add_pod("p2", SMLU)
    await cluster.bound("p2")


async def test_a_rollback_leaves_a_lock_that_is_no_longer_its_own(cluster):
    await add_nodes(cluster, "a")
    await cluster.add_pod("other", scheduler="another")
    link, _ = await start_behind_link(cluster)
    bind = link.hold("POST", "/pods/p1/binding")
    await cluster.add_pod("p1", SMLU)
    await bind.matched()
    await set_lock(cluster, "other")
    await cluster.delete("p1")
    bind.release()
    await eventually(lambda: link.count("GET", NODE_A), equals=2)
    await cluster.add_pod("p2", SMLU)
    await cluster.pending("p2", "has been locked")
    assert await holder(cluster) == "other"


@pytest.mark.parametrize(("method", "path"), [("PATCH", NODE_A), ("POST", "/pods/p1/binding")])
async def test_a_lost_reply(cluster, method, path):
    plugins = await add_nodes(cluster, "a")
    await cluster.start_kubelet(*plugins)
    link, _ = await start_behind_link(cluster)
    lost = link.lose_reply(method, path)
    for name in ("p1", "p2"):
        await cluster.add_pod(name, SMLU)
    await all_served(cluster, plugins, ["p1", "p2"])
    assert lost.hits == 1


async def test_a_lock_taken_between_the_read_and_the_write_is_not_overwritten(cluster):
    await add_nodes(cluster, "a")
    link, _ = await start_behind_link(cluster)
    write = link.hold("PATCH", NODE_A)
    await cluster.add_pod("p1", SMLU)
    await write.matched()
    link.silence_watches()  # so the daemon knows neither of the lock nor of its pod
    await cluster.add_pod("rival", scheduler="another")
    await set_lock(cluster, "rival")
    write.release()
    await cluster.pending("p1", "has been locked")
    assert await holder(cluster) == "rival"
    await set_lock(cluster, None)  # and never sees it come and go
    await cluster.bound("p1")
    assert await holder(cluster) == "p1"


async def test_a_restart_while_a_bound_pod_holds_the_lock(cluster):
    [plugin] = await add_nodes(cluster, "a")
    daemon = await cluster.start_daemon()
    await cluster.add_pod("p1", SMLU)
    await cluster.bound("p1")
    await daemon.restart()
    await cluster.add_pod("p2", SMLU)
    await cluster.pending("p2", "has been locked")
    for _ in plugin.resources:
        await plugin.allocate()
    await cluster.bound("p2")
    assert await holder(cluster) == "p2"


@pytest.mark.parametrize("goes_to", ["a", "b"])
async def test_a_restart_between_the_lock_and_the_binding(cluster, goes_to):
    await add_nodes(cluster, "a")
    link, daemon = await start_behind_link(cluster)
    bind = link.hold("POST", "/pods/p1/binding")
    await cluster.add_pod("p1", SMLU)
    await bind.matched()
    daemon.kill()
    assert await holder(cluster) == "p1"
    if goes_to == "b":
        await add_nodes(cluster, "b")
        await cluster.patch(NODE_A, {"spec": {"unschedulable": True}})
    await daemon.restart()
    assert (await cluster.bound("p1"))["spec"]["nodeName"] == goes_to
    assert await holder(cluster, goes_to) == "p1"
    await eventually(lambda: holder(cluster), equals="p1" if goes_to == "a" else None)


async def test_a_gang_takes_the_lock_in_turn(cluster):
    plugins, names = await add_nodes(cluster, "a"), ["m1", "m2", "m3"]
    await cluster.start_kubelet(*plugins)
    await cluster.apply(pod_group("job", 3))
    await cluster.start_daemon()
    for name in names:
        await cluster.add_pod(name, SMLU, labels={"pod-group.scheduling.sigs.k8s.io": "job"})
    await all_served(cluster, plugins, names)
