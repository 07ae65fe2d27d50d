from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from berth.model.duration import parse_duration
from berth.model.quantity import UNIT, format_quantity, parse_quantity
from berth.model.resources import format_amount, parse_amounts
from berth.model.values import Invalid
from tests.support import audit


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("0", 0),
        ("+3", 3),
        ("-3", -3),
        (".5", "1/2"),
        ("5.", 5),
        ("1n", "1e-9"),
        ("1u", "1e-6"),
        ("1500m", "3/2"),
        ("1k", 1000),
        ("1.5Gi", 3 << 29),
        ("7Ei", 7 << 60),
        pytest.param("1E", 10**18, id="a-bare-E-is-exa"),
        pytest.param("1E3", 1000, id="E-with-digits-is-an-exponent"),
        ("12e-1", "6/5"),
        ("1e0", 1),
        pytest.param("0.1n", "1e-9", id="below-a-billionth-rounds-up"),
        ("1e-999999999", "1e-9"),
        ("0e999999999", 0),
        ("9223372036854775807", 2**63 - 1),
        pytest.param(2, 2, id="a-yaml-integer"),
        pytest.param(0.1, "1/10", id="a-yaml-float-is-read-as-written"),
    ],
)
def test_a_quantity_is_read_exactly(written, value):
    assert Fraction(parse_quantity(written), UNIT) == Fraction(value)


@pytest.mark.parametrize(
    "written",
    ["", ".", "-", "1K", "1ki", "1 Gi", " 1", "1\n", "1GiB", "1e", "1e1.5", "1e3m", "1.2.3", "1,5", "0x10", "٣", True],
)
def test_what_is_no_quantity_is_refused_with_examples(written):
    with pytest.raises(Invalid, match="is not a quantity: write it like"):
        parse_quantity(written)


@pytest.mark.parametrize(
    ("written", "canonical"),
    [
        ("1.5Gi", "1536Mi"),
        ("1024Mi", "1Gi"),
        ("1.5", "1500m"),
        ("1000", "1k"),
        ("0Gi", "0"),
        pytest.param("0.9765625Ki", "1k", id="binary-below-1024-turns-decimal"),
        pytest.param("1.1Ki", "1126400m", id="binary-not-whole-turns-decimal"),
        pytest.param("1.953125Ki", "2000", id="binary-with-no-exact-suffix"),
    ],
)
def test_the_canonical_form(written, canonical):
    assert format_quantity(parse_quantity(written), binary=written.endswith("i")) == canonical


@given(st.from_regex(r"[0-9]{1,4}(\.[0-9]{1,4})?(m|k|M|G|T|Ki|Mi|Gi|Ti|e-?[0-5]|)", fullmatch=True))
def test_quantities_agree_with_plain_fractions(written):
    assert Fraction(parse_quantity(written), UNIT) == audit.quantity(written)


@given(st.sampled_from(["cpu", "memory", "a.b/c"]), st.integers(0, 2**32), st.sampled_from([1, 1000, 1024, 2**30]))
def test_a_written_amount_reads_back_the_same(name, count, unit):
    assert parse_amounts({name: format_amount(name, count * unit)}) == {name: count * unit}


@pytest.mark.parametrize(
    ("written", "amounts"),
    [
        ({"cpu": "1u", "memory": "1m"}, {"cpu": 1, "memory": 1}),
        ({"kubernetes.io/gpu": 50}, {"koordinator.sh/gpu": 50}),
        ({"kubernetes.io/rdma": 1, "koordinator.sh/rdma": 2}, {"kubernetes.io/rdma": 1, "koordinator.sh/rdma": 2}),
    ],
)
def test_amounts_round_up_and_take_their_present_names(written, amounts):
    assert parse_amounts(written) == amounts


@pytest.mark.parametrize(("quantity", "message"), [("-1", "cpu: -1 is negative"), ("two", "cpu: 'two' is not a")])
def test_a_bad_amount_names_its_resource(quantity, message):
    with pytest.raises(Invalid, match=message):
        parse_amounts({"cpu": quantity})


@pytest.mark.parametrize(
    ("written", "seconds"), [("0", 0), ("90s", 90), ("1m30s", 90), ("500ms", 0.5), ("1.5h", 5400), (".5s", 0.5)]
)
def test_durations(written, seconds):
    assert parse_duration(written) == seconds


@pytest.mark.parametrize("written", ["", "15", "-1s", "1d", "1 s", "s", "1e3s", "9" * 400 + "s"])
def test_what_is_no_duration_is_refused(written):
    with pytest.raises(Invalid, match="is not a duration"):
        parse_duration(written)
