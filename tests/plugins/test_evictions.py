"""Preemption finds its victims through the filters on peers and volumes."""

import pytest

from tests.plugins.dice import REQUIRED
from tests.plugins.volumes.storage import attach_limit, bound_pair, using
from tests.support.world import World

WEB = {"app": "web"}
BY_ZONE = {"topologyKey": "zone", "labelSelector": {"matchLabels": WEB}}
APART = {"affinity": {"podAntiAffinity": {REQUIRED: [BY_ZONE]}}}
EVEN = {"topologySpreadConstraints": [BY_ZONE | {"maxSkew": 1, "nodeAffinityPolicy": "Ignore"}]}


@pytest.mark.parametrize(
    ("obstacle", "spec"),
    [
        pytest.param({"labels": WEB}, APART, id="its-anti-affinity"),
        pytest.param({"spec": APART}, {}, id="their-anti-affinity"),
        pytest.param({"labels": WEB}, EVEN, id="skew"),
        pytest.param({"spec": using("solo")}, using("solo"), id="read-write-once-pod"),
        pytest.param({"spec": using("one")}, using("two"), id="attach-limit"),
    ],
)
async def test_only_the_obstacle_is_evicted(obstacle, spec):
    world = World()
    for name, zone in {"a": "east", "b": "east", "c": "west"}.items():
        world.add_node(name, labels={"zone": zone})
        world.add_pod(f"bystander-{name}", bound_to=name)
    for manifest in (*bound_pair("solo", modes=["ReadWriteOncePod"]), *bound_pair("one"), *bound_pair("two")):
        world.apply(manifest)
    world.apply(attach_limit("a", 0))
    world.apply(attach_limit("b", 1))
    world.add_pod("obstacle", bound_to="b", **obstacle)

    outcome = await world.try_pod("urgent", priority=10, labels=WEB, spec=spec | {"nodeSelector": {"zone": "east"}})
    preemption = outcome.attempt.preemption
    assert (preemption.nominee.node_name, [pod.name for pod in preemption.victims]) == ("b", ["obstacle"])
