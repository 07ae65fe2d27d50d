"""Listens on an address."""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass

from aiohttp import web

from berth.model.values import Invalid, quoted


@dataclass(frozen=True, slots=True)
class Address:
    #: Empty for every interface.
    host: str
    port: int
    #: The flag that gave it.
    flag: str

    @classmethod
    def parse(cls, flag: str, text: str) -> "Address":
        host, colon, port = text.rpartition(":")
        if not (colon and port.isascii() and port.isdecimal() and len(port) <= 5 and int(port) < 2**16):
            raise Invalid(f"{flag} is {quoted(text)}; write HOST:PORT, such as 127.0.0.1:10251, or :PORT for all hosts")
        return cls(host.strip("[]"), int(port), flag)


@contextlib.asynccontextmanager
async def serving(app: web.Application, address: Address) -> AsyncIterator[None]:
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, address.host or None, address.port).start()
        except OSError as error:
            raise Invalid(
                f"{address.flag}: cannot listen on {address.host}:{address.port} ({error.strerror}); choose another"
            ) from None
        yield
    finally:
        await runner.cleanup()
