"""Bounds on what users and node agents can make Berth parse. All lie far above real use: see docs/limits.md."""

QUANTITY_LENGTH = 64
QUANTITY_UNITS = 2**63 - 1
CPU_IDS = 8192
CPU_LIST_LENGTH = 65_536
DOCUMENT_BYTES = 1 << 20
NESTING = 32
YAML_NODES = 100_000
SELECTOR_REQUIREMENTS = 256
DEVICES_A_NODE = 1024
NUMA_IDS = 10_000
ZONES_A_POD = 1024

# The work of one attempt grows with each of these, times the number of nodes.
CONTAINERS = 256
RESOURCE_NAMES = 64
TOLERATIONS = 256
NODE_REQUIREMENTS = 256
NODE_REQUIREMENT_VALUES = 10_000
POD_TERMS = 64
VOLUMES = 512
