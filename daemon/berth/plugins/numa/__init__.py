"""NodeNUMAResource: pinned CPUs, and everything that a pod gets from the same NUMA nodes."""
