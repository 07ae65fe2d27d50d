import asyncio
import subprocess
import sys

import pytest

from berth.sandbox.binaries import find_binary
from berth.sandbox.errors import SandboxError


@pytest.fixture(autouse=True)
def bare_machine(tmp_path, monkeypatch):
    monkeypatch.delenv("KUBEBUILDER_ASSETS", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path / "path"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def put_etcd(folder):
    folder.mkdir(parents=True)
    (folder / "etcd").touch(0o755)
    return folder / "etcd"


async def test_the_assets_folder_wins_over_the_path(tmp_path, monkeypatch):
    on_path = put_etcd(tmp_path / "path")
    monkeypatch.setenv("KUBEBUILDER_ASSETS", str(tmp_path / "assets"))
    assert await find_binary("etcd") == on_path
    asset = put_etcd(tmp_path / "assets")
    assert await find_binary("etcd") == asset


async def test_a_missing_program_is_fetched_once_over_what_an_interruption_left(tmp_path, capsys):
    """This one downloads etcd."""
    broken = put_etcd(tmp_path / "cache" / "berth" / "etcd" / "bin")
    found = [*await asyncio.gather(find_binary("etcd"), find_binary("etcd")), await find_binary("etcd")]

    assert found == [broken] * 3
    assert capsys.readouterr().err.count("Fetching etcd") == 1
    assert subprocess.check_output([broken, "--version"], text=True).startswith("etcd Version")


async def test_without_the_extra_it_says_how_to_go_on(monkeypatch):
    monkeypatch.setitem(sys.modules, "rattler", None)
    with pytest.raises(SandboxError, match=r"`sandbox` extra.*or put etcd on PATH"):
        await find_binary("etcd")


async def test_a_cache_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "cache").touch()
    with pytest.raises(SandboxError, match="Set XDG_CACHE_HOME"):
        await find_binary("etcd")
