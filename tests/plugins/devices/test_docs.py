"""Runs the examples in docs/devices.md and docs/extending.md."""

import re
import runpy
from pathlib import Path

import yaml

from berth.model.strict import convert
from berth.plugins.devices.args import DeviceShareArgs
from tests.plugins.devices.kit import CARDS, MODEL, SHARED, VENDOR, minors
from tests.support.world import World

DOCS = Path(__file__).parents[3] / "docs"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (DOCS / page).read_text(), re.DOTALL | re.MULTILINE)


async def test_the_devices_page():
    pod, templates, configuration = map(yaml.safe_load, blocks("devices.md", "yaml"))
    assert convert(configuration["profiles"][0]["pluginConfig"][0]["args"], DeviceShareArgs) == DeviceShareArgs()

    world = World()
    vir02 = yaml.safe_load(templates["data"]["data.yaml"])["huawei-Ascend-310P"]["vir02"]
    npus = {"count": 2, "resources": {name: 100 for name in vir02 if name.startswith("huawei")}}
    world.add_node("a", gpus=npus, labels={VENDOR: "huawei", MODEL: "Ascend-310P"})
    world.apply(pod)
    assert minors((await world.engine.step()).result.pod) == [0]
    world.apply(templates)
    assert (await world.place("npu", {SHARED: 1, **vir02})).allocation.devices[0].template == "vir02"


async def test_the_page_on_extending(tmp_path, monkeypatch):
    for source in blocks("extending.md", "python"):
        (tmp_path / source.partition("\n")[0].removeprefix("# ")).write_text(source)
    [profile] = yaml.safe_load(blocks("extending.md", "yaml")[0])["profiles"]
    world = World({each["name"]: each["args"] for each in profile["pluginConfig"]}, profile["plugins"], folder=tmp_path)
    world.add_node("a", gpus={"count": 8}, labels={"example.com/spot": "true"}, device_labels={VENDOR: "acme"})

    outcome = await world.try_pod("p", {CARDS: 2})
    await outcome.attempt.run("pre_bind", outcome.result)
    assert outcome.result.annotations["acme.example/cards"] == "GPU-a-7,GPU-a-6"
    assert "at most two cards" in await world.refusal("three", {CARDS: 3})
    assert "spot instances" in await world.refusal("training", labels={"example.com/job": "training"})

    monkeypatch.syspath_prepend(tmp_path)
    runpy.run_path(tmp_path / "test_last_cards.py")["test_last_cards"]()
