"""Finds a plugin, an allocator or a vendor adapter by the name that the configuration gives it."""

import hashlib
import sys
from collections.abc import Mapping
from importlib.metadata import EntryPoints, entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

from berth.model.strict import nearest
from berth.model.values import Invalid, quoted


class Unknown(Invalid):
    """No class goes by the name."""


def load(name: str, built_in: Mapping[str, type[Any]], group: str, folder: Path) -> type[Any]:
    """A built-in class, an entry point of `group`, or `path/to/file.py:Name` with the path starting at `folder`."""
    if name in built_in:
        return built_in[name]
    file, _, attribute = name.rpartition(":")
    in_file = file.endswith(".py")
    installed = EntryPoints() if in_file else entry_points(group=group)
    if not in_file and name not in installed.names:
        advice = nearest(name, [*built_in, *sorted(installed.names)])
        raise Unknown(f"{quoted(name)} is not built in, an entry point in {group}, or a file.py:Name; {advice}")
    try:
        found = getattr(_module(folder / file), attribute) if in_file else installed[name].load()
    except (Exception, SystemExit) as error:
        raise Invalid(f"{quoted(name, 200)} cannot be loaded: {type(error).__name__}: {error}") from error
    if not isinstance(found, type):
        raise Invalid(f"{quoted(name, 200)} is not a class: name the class itself")
    return found


def _module(file: Path) -> ModuleType:
    """Named after its content, so an edited file is run anew and an unchanged one is not."""
    source = file.read_bytes()
    name = f"berth_extension_{hashlib.sha256(source).hexdigest()[:16]}"
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(file)
        try:
            exec(compile(source, file, "exec"), module.__dict__)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
