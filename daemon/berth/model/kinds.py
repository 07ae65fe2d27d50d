"""Describes a kind of API object: where it is served, and how to read one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

import msgspec

from berth.model.values import Wire

T_co = TypeVar("T_co", covariant=True)

#: One object's JSON, which may be a slice of a larger reply: keep nothing that refers to it.
RawJson = bytes | msgspec.Raw


@dataclass(frozen=True, eq=False)
class Kind(Generic[T_co]):
    """Compared by identity, so make each once. Objects are keyed `name` or `namespace/name`."""

    name: str
    api_version: str
    resource: str
    #: Returns an immutable value. An update that parses to an equal value is no change.
    parse: Callable[[RawJson], T_co]
    #: Defined by a CRD, which need not be installed.
    custom: bool = False
    #: Watch only this namespace, or only the object of this name.
    only_namespace: str = ""
    only_name: str = ""

    def __repr__(self) -> str:
        return self.name

    def path(self, namespace: str = "", name: str = "") -> str:
        root = "/apis" if "/" in self.api_version else "/api"
        scope = f"/namespaces/{namespace}" if namespace else ""
        return f"{root}/{self.api_version}{scope}/{self.resource}" + (f"/{name}" if name else "")


class Metadata(Wire):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None


def object_key(namespace: str, name: str) -> str:
    return f"{namespace}/{name}" if namespace else name


def without_last_applied(annotations: dict[str, str] | None) -> dict[str, str]:
    """kubectl keeps a second copy of the whole object in one annotation."""
    if annotations:
        annotations.pop("kubectl.kubernetes.io/last-applied-configuration", None)
    return annotations or {}
