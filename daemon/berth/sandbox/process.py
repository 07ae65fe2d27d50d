"""Child processes that log to a file and listen on loopback."""

import socket
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self


class Process:
    """Runs from entering its `with` block to leaving it.

    It stays in the caller's process group, so a signal that ends the whole job ends it too.
    """

    def __init__(self, command: Sequence[str | Path], log_file: Path, env: Mapping[str, str] | None = None) -> None:
        self.command, self.log_file, self._env = command, log_file, env

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def start(self) -> None:
        with self.log_file.open("ab") as log:
            self._child = subprocess.Popen(
                self.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=self._env
            )

    def signal(self, number: int) -> None:
        self._child.send_signal(number)

    def kill(self) -> None:
        """Does not await, so cancellation cannot cut a clean-up short."""
        self._child.kill()
        self._child.wait()

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def exit_code(self) -> int | None:
        """None while it runs."""
        return self._child.poll()

    def log(self) -> str:
        return self.log_file.read_text(errors="replace")


def free_port() -> int:
    """A loopback port that the kernel will give to nobody else while a server starts on it."""
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()):
        # Closing first leaves the port in TIME_WAIT: it can be bound by number, but is not handed out.
        server.accept()[0].close()
        return int(server.getsockname()[1])
