"""Resource names, and lists of amounts."""

from collections.abc import Iterable, Mapping

from berth.model.quantity import MILLI, UNIT, WrittenQuantity, ceil_div, format_quantity, parse_quantity
from berth.model.values import Amounts, Frozen, Invalid

CPU = "cpu"
MEMORY = "memory"
PODS = "pods"
GPU = "koordinator.sh/gpu"
GPU_SHARED = "koordinator.sh/gpu.shared"
GPU_CORE = "koordinator.sh/gpu-core"
GPU_MEMORY = "koordinator.sh/gpu-memory"
GPU_RATIO = "koordinator.sh/gpu-memory-ratio"
RDMA = "koordinator.sh/rdma"
FPGA = "koordinator.sh/fpga"

WrittenAmounts = dict[str, WrittenQuantity]

_RENAMED = {
    name.replace("koordinator.sh", "kubernetes.io"): name for name in (GPU, GPU_CORE, GPU_MEMORY, GPU_RATIO, RDMA, FPGA)
}


def parse_exact(written: Mapping[str, WrittenQuantity]) -> dict[str, int]:
    """In billionths, under today's names, so that sums can be rounded once at the end."""
    exact = {}
    for name, quantity in written.items():
        try:
            amount = parse_quantity(quantity)
        except Invalid as error:
            raise Invalid(f"{name}: {error}") from None
        if amount < 0:
            raise Invalid(f"{name}: {quantity} is negative: an amount must be zero or more")
        renamed = _RENAMED.get(name, name)
        exact[name if renamed in written else renamed] = amount
    return exact


def rounded(exact: Mapping[str, int]) -> Amounts:
    return Frozen({name: ceil_div(amount, MILLI if name == CPU else UNIT) for name, amount in exact.items()})


def parse_amounts(written: Mapping[str, WrittenQuantity]) -> Amounts:
    return rounded(parse_exact(written))


def format_amount(name: str, amount: int) -> str:
    """Bytes take whichever suffix family is shorter, which gives back `8Gi` and `8G` as they were written."""
    if name == CPU:
        return format_quantity(amount * MILLI)
    decimal = format_quantity(amount * UNIT)
    if name.endswith(("memory", "storage")) or name.startswith("hugepages-"):
        return min(format_quantity(amount * UNIT, binary=True), decimal, key=len)
    return decimal


def total(lists: Iterable[Amounts]) -> dict[str, int]:
    sums: dict[str, int] = {}
    for amounts in lists:
        for name, amount in amounts.items():
            sums[name] = sums.get(name, 0) + amount
    return sums


def peak(lists: Iterable[Amounts]) -> dict[str, int]:
    peaks: dict[str, int] = {}
    for amounts in lists:
        for name, amount in amounts.items():
            peaks[name] = max(peaks.get(name, 0), amount)
    return peaks


def is_basic(name: str) -> bool:
    """Whether scores count the resource even for a pod that does not ask for it."""
    return name in (CPU, MEMORY, "ephemeral-storage")
