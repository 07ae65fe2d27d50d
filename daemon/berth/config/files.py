"""Reads a configuration file."""

from pathlib import Path

from berth.config.schema import DEFAULTS, Configuration
from berth.model.documents import read_yaml
from berth.model.strict import convert
from berth.model.values import Invalid


def read_configuration(file: Path | None) -> Configuration:
    """With no file, the defaults. Plugins and their args are checked when profiles are built."""
    if file is None:
        return DEFAULTS
    try:
        return parse_configuration(file.read_bytes())
    except OSError as error:
        raise Invalid(f"the file cannot be read: {error.strerror}") from None


def parse_configuration(content: bytes) -> Configuration:
    documents = read_yaml(content)
    if len(documents) != 1 or not isinstance(documents[0], dict):
        raise Invalid(
            f"the file holds {len(documents)} documents; it must hold one mapping, "
            f"with apiVersion: {DEFAULTS.api_version} and kind: {DEFAULTS.kind}"
        )
    return convert(documents[0], Configuration)
