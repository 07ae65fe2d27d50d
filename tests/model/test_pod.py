import json

import pytest

from berth.model.allocation import DEVICE_ALLOCATED, NOTHING
from berth.model.pod import parse_pod

MI = 2**20


def pod(*containers, init=(), status=None, metadata=None, **spec):
    spec = {"containers": containers, "initContainers": init, **spec}
    manifest = {"metadata": {"name": "p", **(metadata or {})}, "spec": spec, "status": status or {}}
    return parse_pod(json.dumps(manifest).encode())


def box(name="main", **requests):
    return {"name": name, "resources": {"requests": requests}}


def sidecar(name="side", **requests):
    return box(name, **requests) | {"restartPolicy": "Always"}


@pytest.mark.parametrize(
    ("containers", "spec", "requests"),
    [
        pytest.param([box(cpu=1), box(cpu=2, memory=5)], {}, {"cpu": 3000, "memory": 5}, id="containers-add-up"),
        pytest.param([box(cpu=1)], {"init": [box(cpu=3), box(cpu=2)]}, {"cpu": 3000}, id="init-containers-peak"),
        pytest.param(
            [box(cpu=1, memory=9)], {"init": [box(cpu=3, memory=1)]}, {"cpu": 3000, "memory": 9}, id="per-resource"
        ),
        pytest.param([box(cpu=1)], {"init": [sidecar(cpu=2), sidecar(cpu=4)]}, {"cpu": 7000}, id="sidecars-add"),
        pytest.param([box(cpu=1)], {"init": [sidecar(cpu=2), box(cpu=4)]}, {"cpu": 6000}, id="sidecar-before-init"),
        pytest.param([box(cpu=1)], {"init": [box(cpu=4), sidecar(cpu=2)]}, {"cpu": 4000}, id="sidecar-after-init"),
        pytest.param([box(cpu=1)], {"init": [box(cpu=2)], "overhead": {"cpu": 1}}, {"cpu": 3000}, id="overhead-last"),
        pytest.param(
            [box(cpu=1, memory=7, **{"a.b/c": 1})],
            {"resources": {"requests": {"cpu": 4, "hugepages-2Mi": "2Mi", "a.b/c": 9}}, "overhead": {"cpu": 1}},
            {"cpu": 5000, "memory": 7, "hugepages-2Mi": 2 * MI, "a.b/c": 1},
            id="pod-level-replaces-only-cpu-memory-and-hugepages",
        ),
        pytest.param([box(cpu="400u", memory="400m")] * 2, {}, {"cpu": 1, "memory": 1}, id="sum-then-round"),
        pytest.param([box(cpu=0, memory=1)], {}, {"memory": 1}, id="zeros-are-dropped"),
        pytest.param(
            [{"resources": {"limits": {"cpu": 2, "memory": 8}, "requests": {"cpu": 1}}}],
            {},
            {"cpu": 1000, "memory": 8},
            id="a-limit-stands-for-a-missing-request",
        ),
    ],
)
def test_the_effective_request(containers, spec, requests):
    assert pod(*containers, **spec).spec.requests == requests


@pytest.mark.parametrize("kind", ["container", "sidecar"])
@pytest.mark.parametrize(
    ("wanted", "actual", "allocated", "pending", "held"),
    [
        (4, 1, 2, None, 4),
        (1, 4, 2, None, 4),
        (1, 2, 4, None, 4),
        (9, 1, 2, "Deferred", 9),
        (9, 1, 2, "Infeasible", 2),
        pytest.param(1, None, 4, None, 1, id="a-status-without-resources-is-ignored"),
    ],
)
def test_a_resizing_container_holds_the_largest_figure(kind, wanted, actual, allocated, pending, held):
    report = {"name": "it", "allocatedResources": {"memory": allocated}}
    if actual:
        report["resources"] = {"requests": {"memory": actual}}
    status = {"conditions": [{"type": "PodResizePending", "status": "True", "reason": pending}] if pending else []}
    if kind == "container":
        resizing = pod(box("it", memory=wanted), status=status | {"containerStatuses": [report]})
    else:
        resizing = pod(box(), init=[sidecar("it", memory=wanted)], status=status | {"initContainerStatuses": [report]})
    assert resizing.spec.requests == {"memory": held}


def test_the_status_of_a_plain_init_container_is_ignored():
    status = {"initContainerStatuses": [{"name": "it", "resources": {"requests": {"memory": 9}}}]}
    assert pod(box(), init=[box("it", memory=1)], status=status).spec.requests == {"memory": 1}


@pytest.mark.parametrize(
    ("containers", "nominal"),
    [
        ([box()], {"cpu": 100, "memory": 200 * MI}),
        ([box(cpu=1), box(memory=1)], {"cpu": 1100, "memory": 200 * MI + 1}),
        pytest.param([box(cpu=0)], {"memory": 200 * MI}, id="an-explicit-zero-stays"),
    ],
)
def test_a_container_that_names_no_amount_has_a_nominal_one(containers, nominal):
    assert pod(*containers).spec.nominal_requests == nominal


def test_host_ports_are_those_of_containers_and_sidecars():
    def listening(container, port):
        return container | {"ports": [{"containerPort": 1, "hostPort": port}, {"containerPort": 2}]}

    parsed = pod(listening(box(), 80), init=[listening(box(), 81), listening(sidecar(), 82)])
    assert {port.port for port in parsed.spec.ports} == {80, 82}


@pytest.mark.parametrize(("phase", "finished"), [("Succeeded", True), ("Failed", True), ("Unknown", False)])
def test_which_phases_are_final(phase, finished):
    assert pod(box(), status={"phase": phase}).finished is finished


def test_only_a_bound_pod_is_believed_about_its_cards():
    metadata = {"annotations": {DEVICE_ALLOCATED: '{"gpu": [{"minor": 3}]}'}}
    assert pod(box(), metadata=metadata).allocation == NOTHING
    assert pod(box(), metadata=metadata, nodeName="a").allocation.devices[0].minor == 3


def test_replicas_share_one_spec_whatever_their_node_and_token_volume():
    first, second = (
        pod(box(cpu=1), nodeName=name, volumes=[{"name": f"kube-api-access-{name}", "projected": {}}]) for name in "ab"
    )
    assert first.spec is second.spec


def test_a_bound_pod_with_an_unreadable_selector_still_holds_its_requests():
    selector = {"matchExpressions": [{"key": "a", "operator": "Near"}]}
    spec = pod(box(cpu=1), nodeName="a", topologySpreadConstraints=[{"labelSelector": selector}]).spec
    assert spec.requests == {"cpu": 1000}
    assert "'Near'" in spec.problem
