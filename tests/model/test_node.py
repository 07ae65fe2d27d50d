import json

import pytest

from berth.model.node import RESERVATION, parse_node
from berth.sandbox.manifests import node_objects


def node(**shape):
    return parse_node(json.dumps(node_objects("a", memory=100, **shape)[-1]).encode())


@pytest.mark.parametrize(
    ("reservation", "cpu", "memory"),
    [
        ({"resources": {"cpu": "1500m", "memory": 10}}, 62_500, 90),
        pytest.param({"resources": {"cpu": 9, "memory": 10}, "reservedCPUs": "0-1"}, 62_000, 90, id="the-list-wins"),
        ({"resources": {"memory": 10}, "reservedCPUs": "0-1", "applyPolicy": "ReservedCPUsOnly"}, 64_000, 100),
        pytest.param({"resources": {"memory": 999}}, 64_000, 0, id="more-than-there-is"),
        ("", 64_000, 100),
    ],
)
def test_a_reservation_lowers_the_allocatable(reservation, cpu, memory):
    allocatable = node(annotations={RESERVATION: reservation}).allocatable
    assert (allocatable["cpu"], allocatable["memory"]) == (cpu, memory)


@pytest.mark.parametrize("reservation", ["{", {"reservedCPUs": "3-1"}, {"resources": {"cpu": "many"}}])
def test_a_node_with_an_unreadable_reservation_has_no_room(reservation):
    broken = node(annotations={RESERVATION: reservation})
    assert RESERVATION in broken.problem
    assert not broken.allocatable


def test_a_heartbeat_is_no_change():
    manifest = node_objects("a")[-1]
    before = parse_node(json.dumps(manifest).encode())
    manifest["metadata"]["resourceVersion"] = "2"
    manifest["status"]["conditions"][0]["lastHeartbeatTime"] = "2030-01-01T00:00:00Z"
    assert parse_node(json.dumps(manifest).encode()) == before
