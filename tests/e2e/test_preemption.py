from berth.sandbox import manifests
from tests.support.audit import minors
from tests.support.eventually import eventually

GPU = "koordinator.sh/gpu"


async def test_the_freed_slice_is_held_across_a_restart(cluster):
    await cluster.add_node("a", gpus={"count": 3})
    daemon = await cluster.start_daemon()
    for name, percent, priority in [("stays-1", 51, 200), ("stays-2", 51, 200), ("victim", 40, 1)]:
        await cluster.add_pod(name, {GPU: percent}, priority=priority)
        card = minors(await cluster.bound(name))
    await cluster.add_pod("urgent", {GPU: 100}, priority=100)

    await eventually(lambda: _is_terminating(cluster, "victim"))
    [condition] = [c for c in (await cluster.get("victim"))["status"]["conditions"] if c["type"] == "DisruptionTarget"]
    assert condition["reason"] == "PreemptionByScheduler"
    assert (await cluster.get("victim"))["metadata"]["deletionGracePeriodSeconds"] == 30
    assert (await cluster.get("urgent"))["status"]["nominatedNodeName"] == "a"
    await eventually(lambda: _has_event(cluster, "victim", "Preempted"))

    # The node's totals have room for it beside the nominee, but only the nominee's card has.
    daemon.kill()
    await cluster.add_pod("equal", {GPU: 55}, priority=100)
    await daemon.restart()
    await cluster.pending("equal", "Insufficient gpu")
    await cluster.delete("victim")
    assert minors(await cluster.bound("urgent")) == card
    assert await cluster.node_of("equal") is None


async def test_a_spent_budget_spares_its_pod(cluster):
    budget = {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": "guard", "namespace": "default"},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "guarded"}}},
    }
    await cluster.apply(budget, *manifests.node_objects("a", allocatable={"cpu": 2}))
    await cluster.add_pod("guarded", {"cpu": 1}, bound_to="a", priority=1, labels={"app": "guarded"})
    await cluster.add_pod("other", {"cpu": 1}, bound_to="a", priority=50)
    await cluster.start_kubelet()
    await cluster.start_daemon()
    await cluster.add_pod("urgent", {"cpu": 1}, priority=100)
    await cluster.bound("urgent")
    assert sorted(pod["metadata"]["name"] for pod in await cluster.pods()) == ["guarded", "urgent"]


async def _is_terminating(cluster, pod):
    return "deletionTimestamp" in (await cluster.get(pod))["metadata"]


async def _has_event(cluster, pod, reason):
    return any(event["reason"] == reason for event in await cluster.events(pod))
