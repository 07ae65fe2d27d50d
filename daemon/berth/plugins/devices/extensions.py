"""Loads the allocator and the vendor adapters that DeviceShareArgs names."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from berth.model.strict import convert
from berth.model.values import Invalid, quoted
from berth.plugins.devices.allocators.base import Allocator
from berth.plugins.devices.allocators.default import DefaultAllocator
from berth.plugins.devices.args import DeviceShareArgs
from berth.plugins.devices.vendors.ascend import Ascend
from berth.plugins.devices.vendors.base import VendorAdapter
from berth.plugins.devices.vendors.cambricon import Cambricon
from berth.plugins.devices.vendors.metax import MetaX
from berth.plugins.loading import load

T = TypeVar("T")

_ALLOCATORS = {"default": DefaultAllocator}
_ADAPTERS = {"cambricon": Cambricon, "huawei": Ascend, "metax": MetaX, "none": VendorAdapter}


def load_allocator(args: DeviceShareArgs, folder: Path) -> Allocator:
    found = _find("allocator", args.allocator or "default", _ALLOCATORS, "berth.allocators", Allocator, folder)
    settings = convert(args.allocator_args, found.Args, "allocatorArgs")
    allocator: Allocator = _start("allocator", lambda: found(settings))
    return allocator


def load_adapters(args: DeviceShareArgs, folder: Path) -> dict[str, VendorAdapter]:
    """By the value of a Device's `gpu-vendor` label."""
    adapters = {}
    for vendor, name in ({each: each for each in _ADAPTERS} | args.vendor_adapters).items():
        path = f"vendorAdapters.{vendor}"
        adapters[vendor] = _start(path, _find(path, name, _ADAPTERS, "berth.vendors", VendorAdapter, folder))
    return adapters


def _find(path: str, name: str, built_in: Mapping[str, type[Any]], group: str, base: type, folder: Path) -> type[Any]:
    try:
        found = load(name, built_in, group, folder)
    except Invalid as error:
        raise Invalid(f"{path}: {error}") from None
    if not issubclass(found, base):
        raise Invalid(
            f"{path}: {quoted(name, 200)} is the wrong kind of class; derive it from berth.api.{base.__name__}"
        )
    return found


def _start(path: str, make: Callable[[], T]) -> T:
    try:
        return make()
    except Exception as error:
        raise Invalid(f"{path}: it cannot start: {type(error).__name__}: {error}") from error
