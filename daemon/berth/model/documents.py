"""Reads JSON and YAML that nobody has validated, within the stated limits."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec
import yaml

from berth.model import limits
from berth.model.values import Invalid, quoted

T = TypeVar("T")

_STRINGS_AND_BRACKETS = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[\[\]{}]', re.DOTALL)
_NUMBER_LENGTH = 100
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


def at_any_depth(decode: Callable[[Any], T]) -> Callable[[bytes | msgspec.Raw], T]:
    """Makes a decoder safe for what the API server sends.

    Any user can nest a pod's `managedFields` 10,000 deep, and merely skipping that overflows the decoder's stack.
    """

    def safe(raw: bytes | msgspec.Raw) -> T:
        try:
            return decode(raw)
        except RecursionError:
            return decode(_pruned(bytes(raw).decode()).encode())

    return safe


def _pruned(text: str) -> str:
    """With the objects and arrays at the nesting limit emptied. Berth reads nothing that deep."""
    kept, start, depth = [], 0, 0
    for token in _STRINGS_AND_BRACKETS.finditer(text):
        if token[0] in "[{":
            depth += 1
            if depth == limits.NESTING:
                kept.append(text[start : token.end()])
        elif token[0] in "]}":
            if depth == limits.NESTING:
                start = token.start()
            depth -= 1
    return "".join(kept) + text[start:]


def read_yaml(source: str | bytes) -> list[Any]:
    """The documents that are not empty. Bytes may be UTF-8 or UTF-16, and JSON is YAML too."""
    _check_size(source)
    try:
        _check_expansion(source)
        return [document for document in yaml.load_all(source, _Loader) if document is not None]
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        where = f"line {mark.line + 1}, column {mark.column + 1}" if mark else "it"
        raise Invalid(
            f"{where} is not valid YAML ({error.problem}); look for a tab, a wrong indent or a stray character"
        ) from None
    except (yaml.YAMLError, ValueError) as error:
        raise Invalid(" ".join(str(error).split())) from None


def _check_size(source: str | bytes) -> None:
    if len(source) > limits.DOCUMENT_BYTES:
        raise Invalid(f"it is {len(source)} bytes long, and the limit is {limits.DOCUMENT_BYTES}")


@dataclass
class _Extent:
    """Of a YAML value, once its aliases are expanded."""

    anchor: str | None = None
    values: int = 1
    depth: int = 0


def _check_expansion(source: str | bytes) -> None:
    """Measures the documents without expanding any alias."""
    anchored: dict[str | None, _Extent] = {}
    opened = [_Extent()]
    for event in yaml.parse(source, _Loader):
        inner = _Extent()
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append(_Extent(event.anchor, 0))
        elif isinstance(event, yaml.CollectionEndEvent):
            inner = opened.pop()
            inner.depth += 1
            anchored[inner.anchor] = inner
        elif isinstance(event, yaml.AliasEvent):
            if any(each.anchor == event.anchor for each in opened):
                raise Invalid(f"the alias {quoted(event.anchor)} contains itself")
            inner = anchored.get(event.anchor, inner)
        outer = opened[-1]
        outer.values, outer.depth = outer.values + inner.values, max(outer.depth, inner.depth)
        if len(opened) - 1 + outer.depth > limits.NESTING:
            raise Invalid(_TOO_DEEP)
        if sum(each.values for each in opened) > limits.YAML_NODES:
            raise Invalid(f"it holds more than {limits.YAML_NODES} values")


class _Loader(yaml.CSafeLoader):
    """Yields only what JSON can hold, and refuses a repeated key, whose first value YAML would drop without a word."""

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        line, tag = node.start_mark.line + 1, node.tag.removeprefix("tag:yaml.org,2002:")
        if tag == "timestamp":
            return self.construct_scalar(node)  # type: ignore[arg-type]
        if tag not in ("map", "seq", "str", "int", "float", "bool", "null"):
            raise Invalid(f"line {line} has the tag {quoted(tag)}: write plain values, and put odd ones in quotes")
        if tag in ("int", "float") and len(node.value) > _NUMBER_LENGTH:
            raise Invalid(f"line {line} has a number of more than {_NUMBER_LENGTH} characters")
        try:
            return super().construct_object(node, deep)
        except LookupError:
            raise Invalid(f"line {line}: {quoted(node.value)} is not a valid {tag}") from None

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise Invalid(
                        f"line {key.start_mark.line + 1} repeats the key {quoted(key.value)}: keep one of them"
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)
