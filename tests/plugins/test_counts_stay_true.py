"""However the cluster came to be as it is, the filters that keep counts agree with a plain look at each node."""

from collections import Counter

import pytest

from berth.engine.verdict import Unschedulable
from tests.plugins.dice import BOUND_CLAIMS, NAMESPACES, NODES, OPEN_CLAIMS, POD_LABELS, Dice
from tests.plugins.plain import FILTERS
from tests.plugins.volumes import storage
from tests.support.world import World


def change_something(world, dice):
    def one(*kinds):
        return dice.choice([each for (kind, _), each in world.manifests.items() if kind in kinds] or [None])

    def remove(manifest):
        if manifest:
            world.delete(manifest["metadata"]["name"], manifest["kind"], manifest["metadata"].get("namespace"))

    def edit_pod(**metadata):
        if pod := one("Pod"):
            world.apply(pod | {"metadata": pod["metadata"] | metadata})

    def add_pod():
        world.apply(dice.pod(f"running-{dice.getrandbits(40)}", bound_to=dice.choice(NODES), volumes=0.5))

    dice.choice(
        [
            *[add_pod] * 4,
            *[lambda: remove(one("Pod"))] * 2,
            lambda: edit_pod(labels=dice.labels(POD_LABELS)),
            lambda: edit_pod(deletionTimestamp="2026-01-01T00:00:00Z"),
            *[lambda: world.apply(dice.node(dice.choice(NODES)))] * 2,
            lambda: remove(one("Node")),
            lambda: world.apply(dice.namespace(dice.choice(NAMESPACES))),
            lambda: [world.apply(each) for each in dice.sample(dice.storage(), 8)],
            lambda: world.apply(storage.attachment(dice.choice(BOUND_CLAIMS), dice.choice(NODES))),
            lambda: world.apply(storage.claim(dice.choice(OPEN_CLAIMS), bound_to=dice.choice(BOUND_CLAIMS))),
            lambda: remove(one("PersistentVolume", "PersistentVolumeClaim")),
            lambda: remove(one("CSINode", "VolumeAttachment", "CSIStorageCapacity")),
        ]
    )()


def guesses(nodes, dice, nominee):
    """Some nodes, each with some of its pods gone and perhaps one more."""
    for state in dice.sample(nodes.states, min(4, len(nodes))):
        state = state.minus(*(pod for pod in state.pods.values() if dice.chance(0.6)))
        yield state.plus(nominee.placed(state.name)) if dice.chance(0.4) else state


@pytest.mark.parametrize("seed", range(4))
async def test_on_the_cluster_and_on_what_ifs(seed):
    dice, world, answers = Dice(seed), World(), Counter()
    for manifest in (*dice.cluster(), *dice.storage()):
        world.apply(manifest)
    plugins = {member.name: member.plugin for member in world.engine.profiles["berth"].members}
    # The same pods are asked about again and again, so that what was kept for them has to catch up.
    pods = [world.apply(dice.pod(f"asked-{number}", volumes=0.9)) for number in range(30)]
    for pod in pods:
        del world.manifests["Pod", pod.key]  # out of the reach of `change_something`

    for _ in range(70):
        change_something(world, dice)
        nodes = world.engine.nodes()
        for pod in dice.sample(pods, 4):
            nominee = dice.choice([other for other in pods if other is not pod])
            for view in (nodes, nodes.what_if(guesses(nodes, dice, nominee))):
                for name, passes in FILTERS.items():
                    try:
                        want = await plugins[name].pre_filter(pod)
                    except Unschedulable:
                        continue
                    verdict = want and await plugins[name].filter(want, view)
                    expected = [
                        passes(pod, here, [here if s.name == here.name else s for s in nodes.states], world.cluster)
                        for here in view.states
                    ]
                    assert (verdict.fits.tolist() if verdict else [True] * len(view)) == expected, (name, pod)
                    answers.update((name, fits) for fits in expected)
    assert len(answers) == 2 * len(FILTERS), "each filter should both pass and reject"
