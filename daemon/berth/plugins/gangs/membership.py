"""Which gang a pod belongs to."""

from berth.model.pod import Pod

POD_GROUP = "pod-group.scheduling.sigs.k8s.io"
GANG = "gang.scheduling.koordinator.sh"
_NAME_LABEL, _NAME_ANNOTATION = f"{POD_GROUP}/name", f"{GANG}/name"


def gang_of(pod: Pod) -> str | None:
    """`namespace/name`, or None for a pod in no gang."""
    name = pod.labels.get(POD_GROUP) or pod.labels.get(_NAME_LABEL) or pod.annotations.get(_NAME_ANNOTATION)
    return f"{pod.namespace}/{name}" if name else None
