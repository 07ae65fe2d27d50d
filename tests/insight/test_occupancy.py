import pytest
from hypothesis import given
from hypothesis import strategies as st

from berth.insight.drawing.nodes import BAR_CELLS, draw_nodes
from berth.insight.occupancy import map_nodes
from berth.model.resources import GPU_MEMORY, GPU_RATIO, RDMA
from berth.model.values import Invalid
from tests.insight.scenes import drawn, holder, share
from tests.support.world import World


def top(world, *patterns, **options):
    return drawn(draw_nodes(map_nodes(world.engine.ledger.states(), patterns)), **options)


def test_every_card_and_core_is_drawn_with_its_owners():
    world = World()
    world.add_node(
        "a",
        gpus={"count": 3, "unhealthy": [2]},
        devices=[{"type": "rdma", "minor": 0, "health": True, "resources": {RDMA: 100}}],
        cpus={
            "sockets": 2,
            "coresPerNuma": 3,
            "numbering": "linux",
            "annotations": {"node.koordinator.sh/reservation": {"reservedCPUs": "0,6"}},
        },
    )
    world.add_node("b", spec={"unschedulable": True})
    world.apply(holder("chat", "a", share(50), cpus="1,7", requests={"cpu": 2, "memory": "1536Mi"}))
    world.apply(holder("embed", "a", share(25), share(25, 5), namespace="ml", cpus="3-5"))
    world.apply(holder("net", devices={"rdma": [{"minor": 0, "resources": {RDMA: 1}}]}, cpus="5"))
    assert top(world) == [
        "a  3 pods  cpu 2/12  memory 1.5Gi/256Gi",
        "  gpu 0   AAAAAAAAAABBBBB·····  75% of 16Gi  A chat 50%  B ml/embed 25%",
        "  gpu 1   ····················   0% of 16Gi",
        "  gpu 2   ////////////////////   0% of 16Gi  unhealthy",
        "  gpu 5   BBBBB///////////////  25%          missing  B ml/embed 25%",
        "  rdma 0  C···················   1%          C net 1%",
        "  numa 0  ## AA ··",
        "  numa 1  B· B· !·",
        "  CPUs    A chat 1,7  B ml/embed 3-5  C net 5  # reserved 0,6",
        "",
        "b  cordoned  0 pods  cpu 0/64  memory 0/256Gi",
        "",
        "2 nodes, 3 pods, 1 of 3 cards in use, 5 of 10 CPUs pinned, 2 sick devices",
    ]


@pytest.mark.parametrize(
    ("resources", "percent"), [({GPU_MEMORY: "100Mi", GPU_RATIO: 0}, 0.61), ({GPU_RATIO: 30}, 30), ({}, 0)]
)
def test_a_share_is_measured_by_its_most_exact_figure(resources, percent):
    world = World()
    world.add_node("a", gpus={"count": 1})
    world.apply(holder("p", "a", {"resources": resources}, requests={}))
    assert map_nodes(world.engine.ledger.states())[0].devices[0].percent == percent


@given(st.lists(st.integers(0, 100), max_size=70))
def test_a_bar_keeps_its_length_and_shows_every_pod_that_it_can(percents):
    world = World()
    world.add_node("a", gpus={"count": 1})
    for number, percent in enumerate(percents):
        world.apply(holder(f"pod-{number}", "a", share(percent)))
    lines = top(world)
    bar = lines[1].split()[2]
    assert (len(bar), len(set(bar) - {"·"})) == (BAR_CELLS, min(len(percents), BAR_CELLS))
    assert max(map(len, lines)) <= 80
    assert " ".join(lines).count(" pod-") == len(percents)


def test_nodes_are_picked_by_name_or_pattern():
    world = World()
    for name in ("gpu-2", "gpu-1", "cpu-1", "cpu-2"):
        world.add_node(name)
    assert [line.split()[0] for line in top(world, "gpu-*", "cpu-1", "gpu-1")[:-2]] == ["cpu-1", "gpu-1", "gpu-2"]
    with pytest.raises(Invalid, match="no node is named 'tpu'"):
        top(world, "tpu")
