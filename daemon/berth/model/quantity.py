"""Kubernetes quantities, held exactly as a count of billionths."""

import re
from functools import lru_cache

from berth.model import limits
from berth.model.values import Invalid, quoted

#: YAML makes numbers of the quantities that have no suffix.
WrittenQuantity = str | int | float
UNIT = 10**9
MILLI = 10**6

_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_BINARY = {"Ki": 10, "Mi": 20, "Gi": 30, "Ti": 40, "Pi": 50, "Ei": 60}
_FORM = re.compile(r"([+-]?)(?=\.?[0-9])([0-9]*)\.?([0-9]*)(?:[eE]([+-]?[0-9]+)|([KMGTPE]i|[numkMGTPE]|))")
_FAR = 200  # past this power of ten, any digits that fit the length limit overflow or vanish


@lru_cache(maxsize=4096, typed=True)
def parse_quantity(written: WrittenQuantity) -> int:
    """In billionths, rounded away from zero as the API server rounds."""
    text = str(written)
    form = _FORM.fullmatch(text) if len(text) <= limits.QUANTITY_LENGTH else None
    if not form:
        raise Invalid(f"{quoted(text)} is not a quantity: write it like 2, 500m, 1.5Gi or 1e9")
    sign, whole, fraction, exponent, suffix = form.groups()
    power = min(max(int(exponent or _DECIMAL.get(suffix, 0)), -_FAR), _FAR) + 9 - len(fraction)
    digits = int(whole + fraction) << _BINARY.get(suffix, 0)
    amount: int = digits * 10**power if power >= 0 else ceil_div(digits, 10**-power)
    if amount > limits.QUANTITY_UNITS * UNIT:
        raise Invalid(f"{quoted(text)} is too large: a quantity must be below 8Ei")
    return -amount if sign == "-" else amount


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


@lru_cache(maxsize=4096)
def format_quantity(billionths: int, *, binary: bool = False) -> str:
    """The canonical form: no fraction, and the largest exact suffix of the family."""
    if billionths == 0:
        return "0"
    if binary and billionths % UNIT == 0 and abs(units := billionths // UNIT) >= 1024:
        exact = (f"{units >> bits}{suffix}" for suffix, bits in reversed(_BINARY.items()) if units % (1 << bits) == 0)
        return next(exact, str(units))
    steps = ((suffix, 10 ** (power + 9)) for suffix, power in reversed(_DECIMAL.items()))
    return next(f"{billionths // step}{suffix}" for suffix, step in steps if billionths % step == 0)
