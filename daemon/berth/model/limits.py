"""Bounds on what users and node agents can make Berth parse. All lie far above real use."""

QUANTITY_LENGTH = 64
QUANTITY_UNITS = 2**63 - 1
CPU_IDS = 8192
CPU_LIST_LENGTH = 65_536
DOCUMENT_BYTES = 1 << 20
NESTING = 32
YAML_NODES = 100_000
SELECTOR_REQUIREMENTS = 256
DEVICES_A_NODE = 1024
