"""The topology tree, partitions, hints, joint allocation and NUMA hints."""

import pytest

from tests.plugins.devices.kit import (
    CARDS,
    GPU,
    HINT,
    JOINT,
    MODEL,
    RATIO,
    RDMA,
    SHARED,
    SPEC,
    TABLE,
    TREE,
    VENDOR,
    card,
    expect,
    hold,
    minors,
    nic,
    one_node,
)

NO_SCOPE, NO_SET = "Insufficient Topology Scoped GPU Devices", "Insufficient Partitioned GPU Devices"
VIOLATION, NO_NIC = "Device Joint-Allocate rules violation", "Insufficient rdma devices"
HONOR = {"node.koordinator.sh/gpu-partition-policy": "Honor"}


def within(scope):
    return {HINT: {"gpu": {"requiredTopologyScope": scope}}}


@pytest.mark.parametrize(
    ("held", "requests", "scope", "outcome"),
    [
        pytest.param({0: 100}, {CARDS: 2}, "", [2, 3], id="a-switch-before-a-numa-node"),
        pytest.param({0: 100, 2: 100}, {CARDS: 3}, "", [4, 5, 6], id="a-numa-node-before-the-node"),
        pytest.param({0: 100, 4: 100}, {CARDS: 4}, "", [1, 2, 3, 5], id="the-node"),
        pytest.param({6: 100}, {CARDS: 1}, "", [7], id="a-busy-switch-first"),
        pytest.param({6: 100, 7: 100}, {GPU: 25}, "", [4], id="then-a-busy-numa-node"),
        pytest.param({0: 75, 1: 50, 6: 25, 7: 60}, {GPU: 20}, "", [6], id="then-the-best-score"),
        pytest.param({6: 50}, {SHARED: 2, RATIO: 20}, "", [0, 1], id="several-shares-in-flat-order"),
        pytest.param({0: 100}, {CARDS: 8}, "", "Insufficient gpu devices", id="too-few"),
        pytest.param({0: 1, 2: 1, 4: 1, 6: 1}, {CARDS: 2}, "PCIe", NO_SCOPE, id="no-switch"),
        pytest.param({0: 1, 2: 1, 4: 1, 6: 1}, {CARDS: 2}, "NUMANode", [1, 3], id="a-numa-node"),
        pytest.param({}, {CARDS: 5}, "NUMANode", NO_SCOPE, id="no-numa-node"),
        pytest.param({}, {CARDS: 5}, "Rack", [0, 1, 2, 3, 4], id="any-other-scope-is-the-node"),
        pytest.param({}, {GPU: 50}, "Device", [0], id="one-card-is-one-device"),
        pytest.param({}, {CARDS: 2}, "Device", NO_SCOPE, id="two-cards-are-not"),
        pytest.param({}, {SHARED: 2, RATIO: 20}, "Node", "Unsupported Multi-Shared GPU", id="several-shares"),
    ],
)
async def test_the_tree(held, requests, scope, outcome):
    await expect(one_node(held, gpus=TREE), outcome, requests, annotations=within(scope))


async def test_switches_sort_as_text_within_their_numa_node():
    await expect(one_node(gpus={"count": 3, "numa": [1, 0, 0], "pcie": [0, 9, 10]}), [2], {CARDS: 1})


async def test_one_card_without_topology_and_there_is_no_tree():
    world = one_node(gpus={"count": 2, "numa": [0, 0]}, devices=[card(2)])
    await expect(world, "missing GPU Device Topology Tree", {CARDS: 1}, annotations=within("Node"))


@pytest.mark.parametrize(
    ("labels", "held", "count", "outcome"),
    [
        ({MODEL: "H100"}, {5: 100}, 2, [6, 7]),
        ({MODEL: "H20", VENDOR: "nvidia"}, {5: 1, 6: 100}, 1, [4]),
        ({MODEL: "H800"}, {5: 100}, 3, [0, 1, 2]),
        ({MODEL: "H100"}, {0: 1, 4: 1}, 4, [1, 2, 3, 5]),
        ({MODEL: "H100", VENDOR: "acme"}, {5: 100}, 2, [0, 1]),
        ({MODEL: "H100", **HONOR}, {}, 3, "Unsupported number of GPU requests"),
        ({MODEL: "H100", **HONOR}, {0: 1, 4: 1}, 4, NO_SET),
        ({MODEL: "A100", **HONOR}, {}, 1, "missing GPU Partition Table"),
    ],
)
async def test_the_built_in_table(labels, held, count, outcome):
    await expect(one_node(held, gpus={"count": 8}, labels=labels), outcome, {CARDS: count})


PAIRS = {
    "2": [
        {"minors": [0, 1], "allocationScore": 1, "ringBusBandwidth": "400Gi"},
        {"minors": [4, 2], "allocationScore": 10},
        {"minors": [6, 7]},
    ]
}


@pytest.mark.parametrize(
    ("held", "annotations", "outcome"),
    [
        pytest.param({}, {}, [4, 2], id="highest-score"),
        pytest.param({2: 1}, {SPEC: {}}, [0, 1], id="next-score"),
        pytest.param({2: 1}, {SPEC: {"allocatePolicy": "Restricted"}}, NO_SET, id="restricted"),
        pytest.param({}, {SPEC: {"ringBusBandwidth": "400Gi"}}, [0, 1], id="bandwidth"),
        pytest.param({}, {SPEC: {"ringBusBandwidth": "401Gi"}}, NO_SET, id="too-slow"),
        pytest.param({}, within("NUMANode"), [0, 1], id="scope"),
        pytest.param({0: 1, 2: 1, 6: 1}, {}, [4, 5], id="falls-through"),
        pytest.param({0: 1, 2: 1, 6: 1}, {SPEC: {}}, NO_SET, id="the-spec-binds"),
    ],
)
async def test_a_published_table(held, annotations, outcome):
    world = one_node(held, gpus=TREE, device_annotations={TABLE: PAIRS})
    await expect(world, outcome, {CARDS: 2}, annotations=annotations)


@pytest.mark.parametrize(
    ("table", "on_node", "on_device", "outcome"),
    [
        pytest.param(PAIRS, {}, HONOR, "Unsupported number", id="the-device-label-with-a-table"),
        pytest.param(PAIRS, HONOR, {}, [0, 1, 2], id="not-the-node-label"),
        pytest.param("{", {}, HONOR, [0, 1, 2], id="not-the-device-label-without-one"),
        pytest.param({"3": [{"minors": "0"}]}, HONOR, {}, "missing GPU Partition Table", id="malformed"),
        pytest.param({"3": [None, {"minors": [1, 1, 2]}]}, {}, HONOR, NO_SET, id="unsound-sets"),
    ],
)
async def test_which_label_makes_a_table_binding(table, on_node, on_device, outcome):
    world = one_node(gpus={"count": 8}, labels=on_node, device_labels=on_device, device_annotations={TABLE: table})
    await expect(world, outcome, {CARDS: 3})
    assert minors(await world.place("sharing-is-exempt", {GPU: 10}))


def bus(*functions):
    return [{"minor": each, "busID": f"0000:50:00.{each}"} for each in functions]


NICS = [
    nic(0, "p0", labels={"net": "a"}),
    nic(1, "p0", labels={"net": "b"}, vfGroups=[{"labels": {"use": "admin"}, "vfs": bus(1)}, {"vfs": bus(3, 2)}]),
    nic(2, "p1", labels={"net": "b"}),
    nic(3),
]
NET_B = {"matchLabels": {"net": "b"}}


@pytest.mark.parametrize(
    ("held", "amount", "hint", "outcome", "each"),
    [
        ({1: 50}, 10, {"selector": NET_B}, [2], 10),
        ({}, 10, {"selector": {"matchExpressions": [{"key": "net", "operator": "DoesNotExist"}]}}, [3], 10),
        ({}, 300, {"selector": NET_B}, NO_NIC, None),
        ({}, 10, {"allocateStrategy": "ApplyForAll", "selector": NET_B}, [1, 2], 10),
        ({3: 95}, 10, {"allocateStrategy": "ApplyForAll"}, NO_NIC, None),
        ({}, 10, {"allocateStrategy": "ApplyForAll", "selector": {"matchLabels": {"net": "c"}}}, NO_NIC, None),
        ({}, 200, {"allocateStrategy": "ApplyForAll"}, [0, 1], 100),
        ({0: 1}, 3, {"allocateStrategy": "RequestsAsCount"}, [1, 2, 3], 1),
        ({1: 1}, 2, {"allocateStrategy": "RequestsAsCount", "exclusivePolicy": "DeviceLevel"}, [0, 2], 100),
        ({}, 10, {"exclusivePolicy": "DeviceLevel"}, [0], 10),
        ({1: 1}, 10, {"exclusivePolicy": "PCIeLevel"}, [2], 10),
        ({1: 1, 2: 1}, 10, {"exclusivePolicy": "PCIeLevel"}, NO_NIC, None),
    ],
)
async def test_hints(held, amount, hint, outcome, each):
    world = one_node(devices=NICS)
    hold(world, "a", held, "rdma")
    if each is None:
        assert outcome in await world.refusal("p", {RDMA: amount}, annotations={HINT: {"rdma": hint}})
    else:
        shares = (await world.place("p", {RDMA: amount}, annotations={HINT: {"rdma": hint}})).allocation.devices
        assert [(share.minor, share.resources) for share in shares] == [(minor, {RDMA: each}) for minor in outcome]


async def test_a_strategy_is_not_for_gpus():
    hint = {HINT: {"gpu": {"allocateStrategy": "ApplyForAll"}}}
    await expect(one_node(gpus={"count": 2}), [0], {GPU: 2}, annotations=hint)


async def test_each_pod_gets_the_lowest_free_function_of_a_matching_group():
    world = one_node(devices=NICS)
    not_admin = {HINT: {"rdma": {"vfSelector": {"matchExpressions": [{"key": "use", "operator": "DoesNotExist"}]}}}}
    pods = [await world.place(name, {RDMA: 1}, annotations=not_admin) for name in ("p1", "p2")]
    assert [vf.minor for pod in pods for share in pod.allocation.devices for vf in share.vfs] == [2, 3]
    await expect(world, NO_NIC, {RDMA: 1}, annotations=not_admin)
    await expect(one_node(devices=[nic(0)]), "Insufficient rdma VirtualFunctions", {RDMA: 1}, annotations=not_admin)


@pytest.mark.parametrize(
    ("switches", "full", "cards", "rdma", "scope", "outcome"),
    [
        pytest.param("p1 p0 p2", [], 4, 1, "", ([0, 1, 2, 3], [0, 1]), id="one-for-each-switch"),
        pytest.param("p3 p0 p0 p1", [], 4, 400, "", ([0, 1, 2, 3], [1, 3, 2, 0]), id="in-rounds"),
        pytest.param("p0 p0 p1 p1", [0], 4, 1, "", ([0, 1, 2, 3], [1, 2]), id="a-full-nic-uses-up-no-turn"),
        pytest.param("p3", [], 4, 1, "", ([0, 1, 2, 3], [0]), id="its-own-count-suffices"),
        pytest.param("p3", [0], 2, 1, "", NO_NIC, id="none"),
        pytest.param("p0 p3", [0], 2, 1, "SamePCIe", ([6, 7], [1]), id="cards-go-where-a-nic-is-free"),
        pytest.param("p3", [], 4, 1, "SamePCIe", VIOLATION, id="a-switch-without-a-nic"),
        pytest.param("p0 p1", [], 2, 200, "SamePCIe", VIOLATION, id="a-nic-on-another-switch"),
    ],
)
async def test_joint_allocation(switches, full, cards, rdma, scope, outcome):
    world = one_node(gpus=TREE, devices=[nic(minor, switch) for minor, switch in enumerate(switches.split())])
    hold(world, "a", dict.fromkeys(full, 100), "rdma")
    joint = {JOINT: {"deviceTypes": ["fpga", "gpu", "rdma"], "requiredScope": scope}}
    wanted = outcome if isinstance(outcome, str) else dict(zip(("gpu", "rdma"), outcome, strict=True))
    await expect(world, wanted, {CARDS: cards, RDMA: rdma}, annotations=joint)


async def test_a_type_applied_for_all_is_dropped_from_a_joint_allocation():
    world = one_node(gpus=TREE, devices=[nic(0, "p2"), nic(1, "p3")])
    annotations = {
        JOINT: {"deviceTypes": ["gpu", "rdma"], "requiredScope": "SamePCIe"},
        HINT: {"rdma": {"allocateStrategy": "ApplyForAll"}},
    }
    await expect(world, {"gpu": [0], "rdma": [0, 1]}, {CARDS: 1, RDMA: 1}, annotations=annotations)


ONE_ZONE = {"cpus": {"sockets": 2}, "labels": {"node.koordinator.sh/numa-topology-policy": "SingleNUMANode"}}
NO_ALIGNMENT = {"disableDeviceNUMATopologyAlignment": True}


@pytest.mark.parametrize(
    ("held", "args", "nics", "requests", "outcome", "zone"),
    [
        pytest.param({0: 100}, None, [], {CARDS: 4}, {"gpu": [4, 5, 6, 7]}, 1, id="the-cpus-follow"),
        pytest.param({6: 100}, None, [], {CARDS: 1}, {"gpu": [7]}, 1, id="the-same-cards-as-with-no-limit"),
        pytest.param({}, None, [nic(0), nic(1, "x", 1)], {CARDS: 1, RDMA: 1}, {"gpu": [4], "rdma": [1]}, 1, id="nic"),
        pytest.param({}, None, [nic(0, "x", -1)], {CARDS: 1, RDMA: 1}, {"gpu": [0], "rdma": [0]}, 0, id="nic-anywhere"),
        pytest.param({}, NO_ALIGNMENT, [], {CARDS: 5}, {"gpu": [0, 1, 2, 3, 4]}, 0, id="alignment-off"),
    ],
)
async def test_numa_hints(held, args, nics, requests, outcome, zone):
    pod = await one_node(held, args, gpus=TREE, devices=nics, **ONE_ZONE).place("p", {"cpu": 2, **requests})
    assert {kind: minors(pod, kind) for kind in outcome} == outcome
    assert [share.zone for share in pod.allocation.zones] == [zone]


@pytest.mark.parametrize(
    ("args", "count", "message"), [(None, 5, "NUMA"), (NO_ALIGNMENT, 9, "Insufficient gpu devices")]
)
async def test_refusals_under_a_numa_policy(args, count, message):
    await expect(one_node(None, args, gpus=TREE, **ONE_ZONE), message, {"cpu": 2, CARDS: count})


async def test_nodes_with_and_without_a_policy_are_judged_side_by_side():
    world = one_node({0: 50}, gpus=TREE, **ONE_ZONE)
    world.add_node("b", gpus=TREE)
    # a: (68 + 87) / 2 over the four cards of its zone. b: (90 + 100) / 2 over all eight.
    assert await world.scores("DeviceShare", {"cpu": 2, GPU: 75}) == {"a": 77 * 100 // 95, "b": 100}


async def test_eight_cards_out_of_sixteen_numa_nodes():
    labels = {"node.koordinator.sh/numa-topology-policy": "Restricted"}
    shape = {"cpus": {"sockets": 2, "numaPerSocket": 8}, "gpus": {"count": 16, "numa": list(range(16))}}
    world = one_node({0: 100, 3: 100}, labels=labels, **shape)
    await expect(world, [1, 2, 4, 5, 6, 7, 8, 9], {"cpu": 64, CARDS: 8})


async def test_least_fragmentation_picks_the_card_whatever_the_tree_prefers():
    world = one_node(
        {0: 100, 2: 100, 3: 100, 4: 50, 5: 100}, {"scoringStrategy": {"type": "LeastFragmentation"}}, gpus=TREE
    )
    world.add_pod("whole", {CARDS: 1})
    await expect(world, [4], {GPU: 50})
    assert not (await world.place("plain", {"cpu": 1})).allocation.devices
