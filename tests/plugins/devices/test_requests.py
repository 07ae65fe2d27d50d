import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from berth.model.pod import parse_pod
from berth.model.values import Invalid
from berth.plugins.devices.needs import read_request
from berth.sandbox import manifests
from tests.plugins.devices.kit import CARDS, CORE, GIB, GPU, HINT, JOINT, MEMORY, RATIO, RDMA, SHARED, SPEC

NPU_CORE, NPU_CPU, DVPP = "huawei.com/npu-core", "huawei.com/npu-cpu", "huawei.com/npu-dvpp"
WHOLE_CARD = {CORE: 100, RATIO: 100}


def request_of(requests, annotations=None):
    return read_request(parse_pod(msgspec.json.encode(manifests.pod("p", requests, annotations=annotations))))


@pytest.mark.parametrize(
    ("requests", "count", "each", "sharing"),
    [
        ({CARDS: 2}, 2, WHOLE_CARD, False),
        ({"amd.com/gpu": 1}, 1, WHOLE_CARD, False),
        ({"dcu.com/gpu": 3}, 3, WHOLE_CARD, False),
        ({GPU: 50, CARDS: 0}, 1, {CORE: 50, RATIO: 50}, True),
        ({"kubernetes.io/gpu": 200}, 2, WHOLE_CARD, False),
        ({RATIO: 30}, 1, {RATIO: 30}, True),
        ({RATIO: 200, CORE: 100}, 2, {RATIO: 100, CORE: 50}, False),
        ({RATIO: 200, NPU_CORE: 16}, 2, {RATIO: 100, NPU_CORE: 8}, False),
        ({MEMORY: "16Gi", CORE: 100}, 1, {MEMORY: 16 * GIB, CORE: 100}, True),
        ({SHARED: 2, MEMORY: "8Gi", CORE: 60}, 2, {MEMORY: 4 * GIB, CORE: 30}, True),
        ({SHARED: 2, RATIO: 150}, 2, {RATIO: 75}, True),
        ({SHARED: 2, RATIO: 200, CORE: 200}, 2, WHOLE_CARD, False),
        ({SHARED: 1, MEMORY: 1, NPU_CORE: 2, NPU_CPU: 3}, 1, {MEMORY: 1, NPU_CORE: 2, NPU_CPU: 3}, True),
    ],
)
def test_request_forms(requests, count, each, sharing):
    need = request_of(requests).needs["gpu"]
    assert (need.count, need.per_device, need.shares_a_card) == (count, each, sharing)


def test_a_pod_without_devices_has_no_request_whatever_its_annotations():
    assert request_of({"cpu": 1, GPU: 0}, {HINT: "{"}) is None


@pytest.mark.parametrize("requests", [{GPU: 150}, {RDMA: 101}, {"koordinator.sh/fpga": 250}, {GPU: 150, CORE: 1}])
def test_what_is_not_a_percentage(requests):
    with pytest.raises(Invalid, match="invalid resource unit"):
        request_of(requests)


@pytest.mark.parametrize(
    "requests",
    [
        {CORE: 50},
        {SHARED: 1},
        {RATIO: 150},
        {RATIO: 50, MEMORY: 1},
        {CARDS: 1, CORE: 100},
        {CARDS: 1, "amd.com/gpu": 1},
        {SHARED: 2, RATIO: 51},
        {SHARED: 2, RATIO: 202},
        {SHARED: 2, MEMORY: 2, NPU_CORE: 2, NPU_CPU: 2},
        {SHARED: 1, MEMORY: 1, NPU_CORE: 1, NPU_CPU: 1, DVPP: 101},
    ],
)
def test_what_matches_no_form(requests):
    with pytest.raises(Invalid, match="invalid resource device requests"):
        request_of(requests)


@pytest.mark.parametrize(
    ("key", "text", "message"),
    [
        (HINT, "{not json", "invalid DeviceAllocateHint annotation"),
        (HINT, "[]", "invalid DeviceAllocateHint annotation"),
        (HINT, '{"rdma": {"vfSelecter": {}}}', "did you mean 'vfSelector'"),
        (HINT, '{"rdma": {"allocateStrategy": "All"}}', "allocateStrategy: 'All' is not valid"),
        (
            HINT,
            '{"gpu": {"selector": {"matchExpressions": [{"key": "a", "operator": "In"}]}}}',
            "DeviceAllocateHint.*In",
        ),
        pytest.param(HINT, "{}" + " " * 20_000, "the limit is 16384", id="too-long"),
        (JOINT, '{"deviceTypes": "gpu"}', "invalid DeviceJointAllocate annotation"),
        (JOINT, '{"requiredScope": "SamePCI"}', "did you mean 'SamePCIe'"),
        (SPEC, "", "invalid GPUPartitionSpec annotation"),
        (SPEC, '{"ringBusBandwidth": "fast"}', "invalid GPUPartitionSpec annotation.*not a quantity"),
    ],
)
def test_a_bad_annotation_is_named(key, text, message):
    with pytest.raises(Invalid, match=message):
        request_of({CARDS: 1}, {key: text})


@pytest.mark.parametrize(
    "text", ["null", '{"gpu": null}', '{"gpu": {"selector": null}}', '{"rdma": {"vfSelector": {}}}']
)
def test_a_null_or_idle_hint_is_no_hint(text):
    assert request_of({CARDS: 1}, {HINT: text}) == request_of({CARDS: 1})


def test_cpu_and_memory_are_no_part_of_the_request():
    assert request_of({GPU: 50, "cpu": 1}) == request_of({CORE: 50, RATIO: 50, "memory": "1Gi"})


WORDS = st.sampled_from(
    "gpu rdma selector vfSelector matchLabels matchExpressions key operator values In allocateStrategy RequestsAsCount "  # noqa: SIM905
    "exclusivePolicy requiredTopologyScope deviceTypes requiredScope allocatePolicy ringBusBandwidth".split()
)
DOCUMENTS = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=3),
)


@given(st.sampled_from([HINT, JOINT, SPEC]), DOCUMENTS)
def test_any_json_is_read_or_refused_by_name(key, document):
    try:
        assert request_of({CARDS: 1, RDMA: 2}, {key: json.dumps(document)}).needs.keys() == {"gpu", "rdma"}
    except Invalid as error:
        assert str(error).startswith(("invalid Device", "invalid GPUPartitionSpec"))
