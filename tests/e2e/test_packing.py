"""`berth simulate` on a live cluster, held against the daemon that then gets the same pods."""

import json
import random
from pathlib import Path

import pytest
import yaml

from berth.model.resources import GPU
from berth.sandbox import manifests
from tests.e2e.test_insight import berth
from tests.support.eventually import eventually

PACKING = Path(__file__).parents[2] / "config" / "packing.yaml"


async def test_simulate_predicts_what_the_daemon_gives_out_and_strands(cluster, tmp_path):
    for name, cards, cpus in (("a", 4, 32), ("b", 2, 8), ("c", 2, 48)):
        await cluster.add_node(name, gpus={"count": cards}, allocatable={"cpu": cpus})
    dice, shapes = random.Random(3), [(0, 10), (30, 2), (45, 4), (80, 2), (100, 8)]
    pods = [manifests.pod(f"p{i}", {GPU: gpu, "cpu": cpu}) for i, (gpu, cpu) in enumerate(dice.choices(shapes, k=20))]
    (tmp_path / "pods.json").write_text(json.dumps(pods))
    flags = "--config", PACKING, "--kubeconfig", cluster.kubeconfig, "-o", "json"
    code, out, err = await berth("simulate", "-f", tmp_path / "pods.json", *flags)
    assert (code, err, await cluster.pods()) == (0, "", [])
    end = json.loads(out)["runs"][0]["end"]
    assert end["waiting"] and end["gpuStrandedCards"]

    daemon = await cluster.start_daemon(config=yaml.safe_load(PACKING.read_text()))
    for pod in pods:
        await cluster.apply(pod)

        async def tried(pod=pod):
            return (await cluster.get(pod))["status"].get("conditions")

        await eventually(tried)
    assert sum("nodeName" in pod["spec"] for pod in await cluster.pods()) == end["placed"]
    assert await daemon.metric("berth_gpu_used_cards") == pytest.approx(8 * end["gpuAllocatedPercent"] / 100, abs=0.01)
    assert await daemon.metric("berth_gpu_stranded_cards") == pytest.approx(end["gpuStrandedCards"], abs=0.01)
