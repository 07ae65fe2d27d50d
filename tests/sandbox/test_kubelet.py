import pytest

from berth.sandbox.cambricon import (
    ASSIGNED,
    INSTANCE,
    LOCK,
    PROFILE,
    VCORE,
    CambriconPlugin,
    Instance,
    cambricon_node,
    smlu_requests,
)
from berth.sandbox.manifests import pod
from tests.support.eventually import eventually

NOTES = {ASSIGNED: "false", PROFILE: "1_5_4"}
SMLU = smlu_requests(core=5, memory_units=4)
CONTAINER = pod("p", SMLU)["spec"]["containers"][0]


async def admitted(cluster, name):
    async def probe():
        found = await cluster.get(name)
        return found["status"]["phase"] != "Pending" and found

    return await eventually(probe)


async def lock(cluster):
    await cluster.patch("/api/v1/nodes/a", {"metadata": {"annotations": {LOCK: "anybody's"}}})


async def locked(cluster):
    return LOCK in (await cluster.node("a"))["metadata"].get("annotations", {})


@pytest.fixture
async def plugin(cluster):
    await cluster.apply(*cambricon_node("a", cards=2))
    return CambriconPlugin(cluster.client, "a")


async def test_bound_pods_run_and_terminating_ones_go(cluster):
    await cluster.add_pod("before", bound_to="a")
    await cluster.add_pod("unbound")
    await cluster.start_kubelet()
    await cluster.add_pod("after", bound_to="a")

    assert (await admitted(cluster, "before"))["status"]["phase"] == "Running"
    assert (await admitted(cluster, "after"))["status"]["phase"] == "Running"
    await cluster.delete("after", grace_seconds=600)
    await cluster.gone("after")
    assert (await cluster.get("unbound"))["status"]["phase"] == "Pending"


async def test_an_smlu_pod_gets_its_instance_and_the_lock_goes(cluster, plugin):
    await cluster.start_kubelet(plugin)
    await lock(cluster)
    await cluster.add_pod("p", SMLU, annotations=NOTES, bound_to="a")

    served = await admitted(cluster, "p")
    assert served["status"]["phase"] == "Running"
    assert served["metadata"]["annotations"] == {**NOTES, ASSIGNED: "true", INSTANCE: "1_1_1_1"}
    assert plugin.instances == [Instance("p", slot=1, core=5, memory_units=4)]
    assert (plugin.refusals, plugin.most_candidates) == ([], 1)
    assert not await locked(cluster)


@pytest.mark.parametrize(
    ("notes", "spec", "refusal"),
    [
        pytest.param({}, {}, "0 pods await", id="no-notes"),
        pytest.param({"CAMBRICON_DSMLU_ASSIGNED": "false", PROFILE: "1_5_4"}, {}, "0 pods await", id="corrected-key"),
        pytest.param({**NOTES, PROFILE: "1_5"}, {}, "not three integers", id="short-profile"),
        pytest.param({**NOTES, PROFILE: "1_5_4Gi"}, {}, "not three integers", id="unit-in-profile"),
        pytest.param(
            NOTES, {"containers": [CONTAINER, {**CONTAINER, "name": "b"}]}, "2 containers", id="two-containers"
        ),
    ],
)
async def test_a_refusal_fails_the_pod_and_leaves_the_lock(cluster, plugin, notes, spec, refusal):
    await cluster.start_kubelet(plugin)
    await lock(cluster)
    await cluster.add_pod("p", SMLU, annotations=notes, spec=spec, bound_to="a")

    status = (await admitted(cluster, "p"))["status"]
    assert status["phase"] == "Failed"
    assert refusal in status["message"]
    assert (plugin.refusals, plugin.instances) == ([status["message"]], [])
    assert await locked(cluster)


async def test_two_candidates_are_refused(cluster, plugin):
    for name in ("p1", "p2"):
        await cluster.add_pod(name, SMLU, annotations=NOTES, bound_to="a")
    await cluster.start_kubelet(plugin)

    await eventually(lambda: plugin.refusals, equals=["2 pods await an instance on a, not one"])
    assert plugin.most_candidates == 2


async def test_a_pod_with_one_of_the_two_resources_is_never_handed_its_instance(cluster, plugin):
    await cluster.start_kubelet(plugin)
    await lock(cluster)
    await cluster.add_pod("p", {VCORE: 5}, annotations=NOTES, bound_to="a")

    assert (await admitted(cluster, "p"))["metadata"]["annotations"] == NOTES
    assert await locked(cluster)


async def test_the_lock_goes_at_start_up(cluster, plugin):
    await lock(cluster)
    await cluster.start_kubelet(plugin)
    assert not await locked(cluster)


@pytest.mark.parametrize(
    ("phase", "notes", "stays"),
    [
        ("Pending", NOTES, False),
        ("Failed", NOTES, False),
        ("Running", NOTES, True),
        ("Pending", {**NOTES, ASSIGNED: "true"}, True),
        ("Pending", {ASSIGNED: "false"}, True),
    ],
)
async def test_only_an_unserved_pod_takes_the_lock_with_it(cluster, plugin, phase, notes, stays):
    await lock(cluster)
    await plugin.pod_deleted({"metadata": {"uid": "u", "annotations": notes}, "status": {"phase": phase}})
    assert await locked(cluster) == stays


async def test_the_plugin_hears_of_deleted_pods(cluster, plugin):
    await cluster.start_kubelet(plugin)
    await lock(cluster)
    await cluster.add_pod("p", SMLU, annotations={**NOTES, PROFILE: "bad"}, bound_to="a")
    await admitted(cluster, "p")

    await cluster.delete("p")
    await eventually(lambda: locked(cluster), equals=False)
