"""Berth: a Kubernetes scheduler that gives a pod its node and its exact place there."""
