"""Sets of logical CPUs, as integer bitmasks: bit n stands for CPU n."""

import re
from collections.abc import Iterable, Iterator

from berth.model import limits
from berth.model.values import Invalid, quoted

CpuSet = int
_SPAN = re.compile(r"\s*([0-9]{1,20})(?:-([0-9]{1,20}))?\s*")


def parse_cpuset(text: str) -> CpuSet:
    """A Linux CPU list, such as `0-3,8`."""
    if len(text) > limits.CPU_LIST_LENGTH:
        raise Invalid(f"{quoted(text)} is too long: a CPU list has at most {limits.CPU_LIST_LENGTH} characters")
    cpus = 0
    for part in text.split(",") if text.strip() else ():
        span = _SPAN.fullmatch(part)
        if not span or (first := int(span[1])) > (last := int(span[2] or span[1])):
            raise Invalid(f"{quoted(text)} is not a CPU list: write it like 0-3,8")
        if last >= limits.CPU_IDS:
            raise Invalid(f"{quoted(text)} names CPU {last}: CPU ids must be below {limits.CPU_IDS}")
        cpus |= (2 << last) - (1 << first)
    return cpus


def format_cpuset(cpus: CpuSet) -> str:
    firsts, lasts = members(cpus & ~(cpus << 1)), members(cpus & ~(cpus >> 1))
    return ",".join(
        str(first) if first == last else f"{first}-{last}" for first, last in zip(firsts, lasts, strict=True)
    )


def cpuset_of(ids: Iterable[int]) -> CpuSet:
    cpus = 0
    for cpu in ids:
        cpus |= 1 << cpu
    return cpus


def members(cpus: CpuSet) -> Iterator[int]:
    """The CPU ids, ascending."""
    while cpus:
        first = cpus & -cpus
        yield first.bit_length() - 1
        cpus ^= first


def lowest(cpus: CpuSet, count: int) -> CpuSet:
    """The `count` lowest CPUs, or all if there are no more."""
    if cpus.bit_count() <= count:
        return cpus
    rest = cpus
    for _ in range(count):
        rest &= rest - 1
    return cpus ^ rest
