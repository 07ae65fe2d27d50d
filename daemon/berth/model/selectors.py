"""Label selectors and node selectors."""

import re
from collections.abc import Iterable

from berth.model import limits
from berth.model.values import Invalid, Labels, Value, Wire, quoted

_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")


class Requirement(Value, frozen=True):
    key: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()

    @property
    def well_formed(self) -> bool:
        match self.operator:
            case "In" | "NotIn":
                return bool(self.values)
            case "Exists" | "DoesNotExist":
                return not self.values
            case "Gt" | "Lt":
                return len(self.values) == 1 and bool(_INTEGER.fullmatch(self.values[0]))
        return False

    def matches(self, labels: Labels) -> bool:
        """Only for a requirement that is well formed."""
        value = labels.get(self.key)
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        if value is None or not _INTEGER.fullmatch(value):
            return False
        return int(value) > int(self.values[0]) if self.operator == "Gt" else int(value) < int(self.values[0])


class Selector(Value, frozen=True):
    """All of its requirements must hold, so the empty one matches everything."""

    requirements: tuple[Requirement, ...] = ()

    @classmethod
    def equal_to(cls, labels: Labels) -> "Selector":
        return cls(tuple(Requirement(key, "In", (value,)) for key, value in sorted(labels.items())))

    @classmethod
    def all_of(cls, selectors: Iterable["Selector"]) -> "Selector":
        return cls(tuple(dict.fromkeys(each for selector in selectors for each in selector.requirements)))

    def matches(self, labels: Labels) -> bool:
        for requirement in self.requirements:  # noqa: SIM110 (twice as fast as all(), and run for every peer)
            if not requirement.matches(labels):
                return False
        return True


class WireSelector(Wire):
    match_labels: dict[str, str] | None = None
    match_expressions: list[Requirement] | None = None

    def parse(self) -> Selector:
        requirements = (*Selector.equal_to(self.match_labels or {}).requirements, *(self.match_expressions or ()))
        if len(requirements) > limits.SELECTOR_REQUIREMENTS:
            raise Invalid(
                f"a selector has {len(requirements)} requirements: at most {limits.SELECTOR_REQUIREMENTS} are read"
            )
        for each in requirements:
            if not each.well_formed or each.operator in ("Gt", "Lt"):
                raise Invalid(
                    f"the selector on {quoted(each.key)} has the operator {quoted(each.operator)} and "
                    f"{len(each.values)} values: use In or NotIn with values, or Exists or DoesNotExist without"
                )
        return Selector(requirements)


class NodeTerm(Value, frozen=True, rename="camel"):
    """An empty or malformed term matches no node."""

    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()

    @property
    def well_formed(self) -> bool:
        return (
            bool(self.match_expressions or self.match_fields)
            and all(each.well_formed for each in self.match_expressions)
            and all(
                each.key == "metadata.name" and each.operator in ("In", "NotIn") and len(each.values) == 1
                for each in self.match_fields
            )
        )

    def matches(self, name: str, labels: Labels) -> bool:
        return (
            self.well_formed
            and all(each.matches(labels) for each in self.match_expressions)
            and all(each.matches({each.key: name}) for each in self.match_fields)
        )


class NodeSelector(Value, frozen=True, rename={"terms": "nodeSelectorTerms"}):
    """One of its terms must hold."""

    terms: tuple[NodeTerm, ...] = ()

    def matches(self, name: str, labels: Labels) -> bool:
        return any(term.matches(name, labels) for term in self.terms)
