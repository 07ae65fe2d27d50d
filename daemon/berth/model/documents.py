"""Reads JSON and YAML that nobody has validated, within the stated limits."""

import re
from typing import Any, TypeVar

import msgspec
import yaml

from berth.model import limits
from berth.model.values import Invalid

T = TypeVar("T")

_STRINGS_AND_BRACKETS = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[\[\]{}]', re.DOTALL)
_TOO_DEEP = f"it nests more than {limits.NESTING} levels deep"


def read_json(text: str, shape: type[T]) -> T:
    """An annotation's value as `shape`."""
    _check_size(text)
    if text.count("[") + text.count("{") > limits.NESTING:
        depth = 0
        for token in _STRINGS_AND_BRACKETS.findall(text):
            depth += (token in "[{") - (token in "]}")
            if depth > limits.NESTING:
                raise Invalid(_TOO_DEEP)
    try:
        return msgspec.json.decode(text, type=shape)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise Invalid(str(error)) from None


def read_yaml(source: str | bytes) -> list[Any]:
    """The documents that are not empty. Bytes may be UTF-8 or UTF-16, and JSON is YAML too."""
    _check_size(source)
    try:
        _check_expansion(source)
        return [document for document in yaml.load_all(source, _Loader) if document is not None]
    except (yaml.YAMLError, ValueError) as error:
        raise Invalid(" ".join(str(error).split())) from None


def _check_size(source: str | bytes) -> None:
    if len(source) > limits.DOCUMENT_BYTES:
        raise Invalid(f"it is {len(source)} bytes long, and the limit is {limits.DOCUMENT_BYTES}")


def _check_expansion(source: str | bytes) -> None:
    """Counts nodes as they will be once aliases are expanded, without expanding any."""
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    total = 0
    for event in yaml.parse(source, _Loader):
        if isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in opened):
                raise Invalid(f"the alias *{event.anchor} contains itself")
            total += sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, total))
            total += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = total - before
        else:
            total += 1
        if len(opened) > limits.NESTING:
            raise Invalid(_TOO_DEEP)
        if total > limits.YAML_NODES:
            raise Invalid(f"it holds more than {limits.YAML_NODES} values")


class _Loader(yaml.CSafeLoader):
    """Refuses a repeated key, where plain YAML would drop the first value without a word."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise Invalid(f"line {key.start_mark.line + 1} repeats the key {key.value!r}: keep one of them")
                seen.add(key.value)
        return super().construct_mapping(node, deep)
