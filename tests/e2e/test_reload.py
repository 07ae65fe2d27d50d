"""Live configuration."""

import json
import signal

from tests.support.audit import minors
from tests.support.eventually import eventually
from tests.support.scenes import CARD, HALF_A_CARD, linked_daemon, until_logged, until_no_claims

PACK = {"NodeResourcesFit": {"scoringStrategy": {"type": "MostAllocated"}}}
PLUGIN = """
from berth.api import Plugin, Unschedulable

class Mine(Plugin):
    async def reserve(self, pod, node, proposal):
        {body}
"""


async def until_reloads(daemon, result, count):
    await eventually(lambda: daemon.metric("berth_config_reloads_total", result=result), equals=count)


async def place(cluster, name):
    await cluster.add_pod(name, {"cpu": 4})
    return (await cluster.bound(name))["spec"]["nodeName"]


async def test_an_edit_a_config_map_swap_and_sighup_apply_and_a_bad_file_does_not(cluster):
    for name in ("busy", "idle"):
        await cluster.add_node(name)
    await cluster.add_pod("resident", {"cpu": 40, "memory": "160Gi"}, bound_to="busy")
    daemon = await cluster.start_daemon()
    file, spreading = daemon.config_file, daemon.config_file.read_text()
    assert await place(cluster, "p1") == "idle"

    daemon.configure(args=PACK)
    await until_reloads(daemon, "applied", 1)
    assert await place(cluster, "p2") == "busy"

    packing = file.read_text()
    daemon.configure(args={"NodeResourcesFit": {"scoringStrategy": {"type": "LeastAlocated"}}})
    await until_reloads(daemon, "failed", 1)
    assert "did you mean 'LeastAllocated'" in daemon.log()
    assert await daemon.metric("berth_config_last_reload_successful") == 0
    assert await place(cluster, "p3") == "busy"

    def relink(link, target):
        (draft := file.with_name("draft")).symlink_to(target)
        draft.replace(link)

    # A mounted ConfigMap: the file is a link through `..data`, and only that inner link changes.
    for version, text in (("..v1", packing), ("..v2", spreading)):
        file.with_name(version).mkdir()
        (file.with_name(version) / file.name).write_text(text)
    relink(file.with_name("..data"), "..v1")
    relink(file, f"..data/{file.name}")
    await until_reloads(daemon, "applied", 2)
    relink(file.with_name("..data"), "..v2")
    await until_reloads(daemon, "applied", 3)
    assert await place(cluster, "p4") == "idle"
    assert await daemon.metric("berth_config_last_reload_successful") == 1

    daemon.signal(signal.SIGHUP)
    await until_reloads(daemon, "applied", 4)


async def test_a_reload_keeps_claims_retries_waiting_pods_and_says_what_needs_a_restart(cluster):
    await cluster.add_node("a", gpus={"count": 1})
    link, daemon = await linked_daemon(cluster)
    bind = link.hold("POST", "/pods/claimed/binding")
    await cluster.add_pod("claimed", CARD)
    await bind.matched()
    await cluster.add_pod("waiting", {"example.com/untracked": 1})
    await cluster.pending("waiting")
    await cluster.add_pod("rival", HALF_A_CARD, scheduler="second")

    lenient = {"name": "NodeResourcesFit", "args": {"ignoredResourceGroups": ["example.com"]}}
    profiles = [{"pluginConfig": [lenient]}, {"schedulerName": "second"}]
    daemon.configure(config={"profiles": profiles, "clientConnection": {"qps": 0.001, "burst": 1}})
    await cluster.bound("waiting")
    await cluster.pending("rival")
    bind.release()
    assert minors(await cluster.bound("claimed")) == [0]
    await until_no_claims(daemon)

    await until_logged(daemon, "a restart is needed for the changes to clientConnection")
    assert await daemon.metric("berth_config_restart_required") == 1
    running = json.loads((await daemon.get("/configz"))[1])["componentconfig"]
    assert (len(running["profiles"]), running["clientConnection"]["qps"]) == (2, 0)


async def test_a_plugin_file_is_reloaded_and_no_fault_in_it_stops_the_daemon(cluster):
    await cluster.add_node("a", gpus={"count": 1})
    daemon = await cluster.start_daemon()

    def write(body, extra=""):
        (draft := daemon.config_file.with_name("draft")).write_text(PLUGIN.format(body=body) + extra)
        draft.replace(draft.with_name("mine.py"))

    write("raise Unschedulable('not today')")
    await until_reloads(daemon, "applied", 1)
    daemon.configure(config={"profiles": [{"plugins": {"multiPoint": {"enabled": [{"name": "mine.py:Mine"}]}}}]})
    await until_reloads(daemon, "applied", 2)
    await cluster.add_pod("p", CARD)
    await cluster.pending("p", "not today")

    for count, broken in enumerate(["    def (", "    watches = None", "    Args = 7"], 1):
        write("pass", broken)
        await until_reloads(daemon, "failed", count)

    write("proposal.annotations['note'] = object()")
    await cluster.pending("p", "object")
    write("pass", "    async def pre_bind(self, pod, claim):\n        raise __import__('asyncio').CancelledError")
    await cluster.pending("p", "CancelledError")
    write("proposal.annotations['note'] = 'mended'")
    bound = await cluster.bound("p")
    assert (minors(bound), bound["metadata"]["annotations"]["note"]) == ([0], "mended")
