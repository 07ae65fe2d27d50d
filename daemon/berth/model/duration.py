"""Durations as Kubernetes writes them: `90s`, `1m30s`, `500ms`."""

import re

from berth.model.values import Invalid, quoted

_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_PART = rf"([0-9]{{1,18}}(?:\.[0-9]{{0,18}})?|\.[0-9]{{1,18}})({'|'.join(_SECONDS)})"
_WHOLE = re.compile(rf"\+?(?:0|(?:{_PART}){{1,8}})")


def parse_duration(text: str) -> float:
    """In seconds. A negative duration is refused."""
    if not _WHOLE.fullmatch(text):
        raise Invalid(f"{quoted(text)} is not a duration: write it like 30s, 1m30s or 500ms")
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_PART, text))
