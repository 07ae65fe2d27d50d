"""The volumes of a pod that matter to its placement."""

import msgspec

from berth.model.values import Value


class _Source(Value, frozen=True, rename="camel"):
    read_only: bool = False


class ClaimSource(_Source, frozen=True):
    claim_name: str = ""


class EbsDisk(_Source, frozen=True):
    volume_id: str = msgspec.field(default="", name="volumeID")


class GceDisk(_Source, frozen=True):
    pd_name: str = ""


class IscsiDisk(_Source, frozen=True):
    iqn: str = ""


class RbdDisk(_Source, frozen=True):
    monitors: tuple[str, ...] = ()
    pool: str = "rbd"
    image: str = ""


class Volume(Value, frozen=True, rename="camel"):
    name: str = ""
    persistent_volume_claim: ClaimSource | None = None
    #: Present for an ephemeral volume, whose claim is named `<pod>-<volume>`.
    ephemeral: _Source | None = None
    aws_elastic_block_store: EbsDisk | None = None
    gce_persistent_disk: GceDisk | None = None
    iscsi: IscsiDisk | None = None
    rbd: RbdDisk | None = None

    @property
    def matters(self) -> bool:
        return self != Volume(self.name)
