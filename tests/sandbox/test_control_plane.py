import asyncio

import psutil
import pytest

from berth.sandbox.control_plane import control_plane
from berth.sandbox.errors import SandboxError


async def test_it_listens_on_loopback_survives_a_restart_and_leaves_nothing():
    with pytest.raises(asyncio.CancelledError):
        async with control_plane(crds=False) as plane:
            await plane.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "kept"}})
            await plane.restart_apiserver()
            assert await plane.client.get("/api/v1/namespaces/default/configmaps/kept")
            sockets = [s for each in (plane.etcd, plane.apiserver) for s in psutil.Process(each.pid).net_connections()]
            assert {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
            raise asyncio.CancelledError

    assert None not in (plane.etcd.exit_code, plane.apiserver.exit_code)
    assert not plane.folder.exists()


async def test_a_server_that_cannot_start_shows_its_log():
    with pytest.raises(SandboxError, match=r"(?s)exited with 1.*unknown flag: --no-such-flag"):
        async with control_plane(apiserver_flags=["--no-such-flag"]):
            pass
