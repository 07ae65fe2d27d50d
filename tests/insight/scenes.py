"""What the tests of the commands and of the page share."""

import io

from rich.console import Console

from berth.model.allocation import DEVICE_ALLOCATED, RESOURCE_STATUS
from berth.model.resources import GPU, GPU_CORE, GPU_MEMORY, GPU_RATIO
from berth.sandbox import manifests

#: Markup for a browser and for rich, a terminal's escape sequence, and a change of writing direction.
HOSTILE = "<img src=x onerror=window.pwned=1>[bold red]:smile:\x1b[2J\u202e"


def share(percent, minor=0, **entry):
    """An entry of the annotation device-allocated, for a card of 16Gi."""
    resources = {GPU_CORE: percent, GPU_RATIO: percent, GPU_MEMORY: 16 * 2**30 * percent // 100}
    return {"minor": minor, "resources": resources, **entry}


def holder(name, node="a", *gpus, cpus="", requests=None, devices=None, **options):
    """A bound pod with the given shares of cards and CPU list."""
    notes = {DEVICE_ALLOCATED: {"gpu": gpus, **(devices or {})}} if gpus or devices else {}
    notes |= {RESOURCE_STATUS: {"cpuset": cpus}} if cpus else {}
    if requests is None:
        requests = {GPU: sum(each["resources"][GPU_RATIO] for each in gpus)}
    return manifests.pod(name, requests, annotations=notes, bound_to=node, **options)


def deployment(name, replicas, requests=None, **options):
    pod = manifests.pod(name, requests, **options)
    template = {"metadata": pod["metadata"], "spec": pod["spec"]}
    spec = {"replicas": replicas, "selector": {"matchLabels": pod["metadata"]["labels"]}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}


def drawn(parts, width=80, **options):
    console = Console(file=io.StringIO(), width=width, markup=False, highlight=False, **options)
    for part in parts:
        console.print(part)
    return [line.rstrip() for line in console.file.getvalue().splitlines()]
