"""DeviceShare: gives a pod its GPUs, NICs and FPGAs."""
