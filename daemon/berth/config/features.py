"""Reads `--feature-gates`."""

from collections.abc import Iterable

from berth.model.values import Invalid, quoted
from berth.plugins.registry import FEATURE_GATES


def parse_feature_gates(flags: Iterable[str]) -> dict[str, bool]:
    gates = {}
    for entry in filter(None, (each.strip() for flag in flags for each in flag.split(","))):
        name, _, value = (part.strip() for part in entry.partition("="))
        if name not in FEATURE_GATES:
            raise Invalid(f"--feature-gates: there is no gate {quoted(name)}; Berth has {', '.join(FEATURE_GATES)}")
        if value.lower() not in ("true", "false"):
            raise Invalid(f"--feature-gates: {name} is {quoted(value)}; write {name}=true or {name}=false")
        gates[name] = value.lower() == "true"
    return gates
