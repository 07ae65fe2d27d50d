"""The example allocator and the example pods of config/, as they are shipped."""

import json
from pathlib import Path

import yaml

from berth.sandbox.cambricon import PROFILE, cambricon_node
from tests.plugins.devices.kit import ALLOCATED, TREE, card, nic

CONFIG = Path(__file__).parents[2] / "config"


async def place(cluster, name):
    manifest = yaml.safe_load((CONFIG / "pods" / f"{name}.yaml").read_text())
    manifest["metadata"]["namespace"] = "default"
    await cluster.apply(manifest)
    notes = (await cluster.bound(name))["metadata"]["annotations"]
    return {kind: [each["minor"] for each in listed] for kind, listed in json.loads(notes[ALLOCATED]).items()}, notes


async def test_the_example_allocator_is_loaded_from_its_file(cluster):
    await cluster.add_node("a", devices=[card(0), card(1, labels={"cooling": "liquid"})])
    daemon = await cluster.start_daemon(ready=False)
    daemon.kill()
    (daemon.config_file.parent / "allocators").symlink_to(CONFIG / "allocators")
    daemon.configure(config=yaml.safe_load((CONFIG / "custom-allocator.yaml").read_text()))
    await daemon.restart()
    assert [(await place(cluster, name))[0] for name in ("half-a-gpu", "gpu-memory")] == [{"gpu": [1]}] * 2


async def test_the_example_pods_for_topology_and_cambricon(cluster):
    def functions(minor):
        return [{"vfs": [{"minor": 0, "busID": f"0000:5{minor}:00.1"}]}]

    nics = [nic(minor, f"p{minor}", minor // 2, vfGroups=functions(minor)) for minor in (1, 2, 3)]
    await cluster.add_node("a", gpus=TREE, devices=nics)
    await cluster.apply(*cambricon_node("b"))
    await cluster.start_daemon()
    assert (await place(cluster, "gpus-with-nics"))[0] == {"gpu": [4, 5, 6, 7], "rdma": [2, 3]}
    assert (await place(cluster, "cambricon-smlu"))[1][PROFILE] == "0_5_4"
