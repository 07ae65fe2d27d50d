"""The engine with no API server: manifests go in, and claims are confirmed as a watch would confirm them."""

import copy
import itertools

import msgspec

from berth.config.files import parse_configuration
from berth.config.profiles import build_profiles
from berth.engine.claim import Claim
from berth.engine.cluster import Cluster
from berth.engine.engine import Engine
from berth.model.kinds import object_key
from berth.sandbox import manifests

CLUSTER_SCOPED = {
    "Node", "Device", "NodeResourceTopology", "Namespace", "PersistentVolume", "StorageClass", "CSINode", "CSIDriver",
    "VolumeAttachment",
}  # fmt: skip


def configuration(args=None, plugins=None, **fields):
    """With one profile. `args` maps plugin names to their args."""
    profile = {
        "plugins": plugins,
        "pluginConfig": [{"name": name, "args": each} for name, each in (args or {}).items()],
    }
    document = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    return parse_configuration(msgspec.json.encode({**document, "profiles": [profile], **fields}))


class World:
    def __init__(self, args=None, plugins=None, **cluster):
        self.cluster = Cluster(**cluster)
        self.engine = Engine(self.cluster, build_profiles(configuration(args, plugins), self.cluster).profiles)
        self.manifests = {}
        self._numbers = itertools.count(1)

    def apply(self, manifest):
        """Adds or replaces an object, and returns it as parsed."""
        manifest = copy.deepcopy(manifest)
        meta = manifest["metadata"]
        if manifest["kind"] not in CLUSTER_SCOPED:
            meta.setdefault("namespace", "default")
        key = object_key(meta.get("namespace", ""), meta["name"])
        known = self.manifests.get((manifest["kind"], key))
        meta.setdefault("uid", known["metadata"]["uid"] if known else f"uid-{next(self._numbers)}")
        self.manifests[manifest["kind"], key] = manifest
        kind = self._kind(manifest["kind"])
        parsed = kind.parse(msgspec.json.encode(manifest))
        self.engine.apply(kind, key, parsed)
        return parsed

    def delete(self, name, kind="Pod", namespace="default"):
        key = name if kind in CLUSTER_SCOPED else f"{namespace}/{name}"
        del self.manifests[kind, key]
        self.engine.apply(self._kind(kind), key, None)

    def add_node(self, name, **shape):
        for manifest in manifests.node_objects(name, **shape):
            self.apply(manifest)

    def add_pod(self, name, requests=None, *, priority=None, **shape):
        manifest = manifests.pod(name, requests, **shape)
        if priority is not None:
            manifest["spec"]["priority"] = priority
        return self.apply(manifest)

    async def try_pod(self, name, requests=None, **shape):
        """Adds a pod and returns the Outcome of its attempt. Any claim is left unconfirmed."""
        pod = self.add_pod(name, requests, **shape)
        self.cluster.retry([pod], first=True)
        outcome = await self.engine.step()
        assert outcome and outcome.attempt.pod.uid == pod.uid, f"{name} was not tried"
        return outcome

    async def place(self, name, requests=None, **shape):
        """Adds a pod that must fit, and returns it bound, with the allocation read back from its annotations."""
        result = (await self.try_pod(name, requests, **shape)).result
        assert isinstance(result, Claim), result.message
        assert result.live, result.failure.message
        return self.confirm(result)

    async def refusal(self, name, requests=None, **shape):
        """Adds a pod that must not fit, and returns its message."""
        result = (await self.try_pod(name, requests, **shape)).result
        assert not isinstance(result, Claim), f"{name} was placed on {result.pod.node_name}"
        return result.message

    def confirm(self, claim):
        manifest = copy.deepcopy(self.manifests["Pod", claim.pod.key])
        meta = manifest["metadata"]
        notes = {**(meta.get("annotations") or {}), **claim.annotations, **claim.pod.allocation.annotations()}
        meta["annotations"] = {key: value for key, value in notes.items() if value is not None}
        meta["labels"] = {**(meta.get("labels") or {}), **claim.labels}
        manifest["spec"]["nodeName"] = claim.pod.node_name
        return self.apply(manifest)

    def _kind(self, name):
        return next(kind for kind in self.engine.watches() if kind.name == name)
