"""KubeSchedulerConfiguration: parse, default, validate."""
