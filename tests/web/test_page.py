"""The page in a real browser, on an engine in this process."""

import pytest
import pytest_asyncio
from aiohttp.test_utils import TestServer

from berth.model.resources import GPU, GPU_MEMORY
from berth.web.inspection import inspection_app
from tests.insight.scenes import HOSTILE, holder, share
from tests.support.eventually import eventually
from tests.support.world import World
from tests.web.browser import headless_browser


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser(tmp_path_factory):
    async with headless_browser(tmp_path_factory.mktemp("browser")) as browser:
        await browser.resize(1400, 900)
        yield browser


@pytest.fixture
def world():
    world = World()
    world.add_node("a", gpus={"count": 2, "unhealthy": [1]}, cpus={"coresPerNuma": 4})
    world.apply(holder("chat", "a", share(50), cpus="2-4"))
    return world


@pytest.fixture
async def server(world):
    async with TestServer(inspection_app(world.engine, "127.0.0.1")) as server:
        yield server


@pytest.fixture
def url(server):
    return str(server.make_url("/"))


async def test_cards_and_cores_are_drawn_to_scale_and_stay_live(browser, world, url):
    await browser.open(url)
    await browser.shows(".slice", "chat")
    part = "const s = document.querySelector('.slice'); return s.offsetWidth / s.parentNode.offsetWidth"
    assert await browser.run(part) == pytest.approx(0.5, abs=0.01)
    assert await browser.texts(".figure") == ["50% of 16Gi", "unhealthy", "3 of 8"]
    titles = await browser.run("return [...document.querySelectorAll('.thread.owned')].map(e => e.title)")
    assert titles == [f"CPU {cpu}: default/chat" for cpu in (2, 3, 4)]

    await world.place("embed", {GPU: 25})
    await eventually(lambda: browser.texts(".slice"), equals=["chat", "embed"])


async def test_a_click_explains_a_waiting_a_fitting_or_a_placed_pod(browser, world, url):
    world.add_node("b", gpus={"count": 2, "memory": "8Gi"})
    await world.refusal("big", {GPU_MEMORY: "12Gi"})
    world.add_pod("small", {GPU: 25})
    await browser.open(url)
    await browser.shows("#queue", "Insufficient gpu devices")

    await browser.click('#queue [data-pod="default/big"]')
    await browser.shows("#explanation .miss", "8Gi free, needs 12Gi")
    await browser.click('#queue [data-pod="default/small"]')
    await browser.shows("#explanation table", "DeviceShare")
    await browser.click(".slice")
    await browser.shows("#explanation .place", "CPUs 2-4")
    await browser.click("#explanation .close")
    assert await browser.run("return document.getElementById('explanation').offsetHeight") == 0


async def test_names_and_messages_are_text(browser, world, url):
    world.add_node(HOSTILE, labels={"node.koordinator.sh/gpu-model": HOSTILE}, gpus={"count": 1})
    world.apply(holder(HOSTILE, HOSTILE, share(50), cpus="0"))
    world.add_node("tainted", spec={"taints": [{"key": HOSTILE, "effect": "NoSchedule"}]})
    await world.refusal(f"waiting{HOSTILE}", {"cpu": 1000})
    await browser.open(url)
    await browser.click("#queue .waiting")
    for selector in ("#explanation h2", ".obstacle", ".miss", ".reason", ".node h3", ".node .badge", ".slice", ".pin"):
        await browser.shows(selector, HOSTILE)
    assert await browser.run("return [window.pwned ?? null, document.querySelectorAll('main img').length]") == [None, 0]


async def test_five_thousand_nodes_are_tiles_with_one_page_in_full(browser, world, url):
    for number in range(4999):
        world.apply({"kind": "Node", "metadata": {"name": f"n{number:04}"}})
    await browser.open(url)
    await browser.shows("#range", "1 to 24 of 5,000")
    assert (len(await browser.texts("#tiles i")), len(await browser.texts(".node"))) == (5000, 24)

    await browser.click("#next")
    await browser.shows("#range", "25 to 48")
    await browser.click('#tiles [title^="n4000:"]')
    await browser.shows(".node h3", "n4000")
    await browser.type("#match", "chat")
    await eventually(lambda: browser.texts(".node h3"), equals=["a"])


async def test_a_link_keeps_the_view_and_a_lost_daemon_is_shown(browser, server, url):
    await browser.open(f"{url}#match=chat&pod=default/gone")
    await browser.shows("#explanation", "There is no pod 'default/gone'")
    await browser.shows("#status", "Live")
    await server.close()
    await browser.shows("#status", "No answer from the daemon")
    assert await browser.texts(".slice") == ["chat"]
