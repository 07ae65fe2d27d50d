"""The routes of `--http-address`. None of them names a pod."""

from collections.abc import Awaitable, Callable, Sequence

import msgspec
from aiohttp import web
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4

from berth.config.schema import Configuration


def health_app(
    unready: Callable[[], Sequence[str]],
    metrics: Callable[[], Awaitable[bytes]],
    configuration: Callable[[], Configuration],
) -> web.Application:
    async def live(_: web.Request) -> web.Response:
        """An answer shows that the loop turns. A restart would not mend the API server, so that is left out."""
        return web.Response(text="ok")

    async def ready(_: web.Request) -> web.Response:
        reasons = unready()
        return web.Response(text="\n".join(reasons) or "ok", status=503 if reasons else 200)

    async def scrape(_: web.Request) -> web.Response:
        return web.Response(body=await metrics(), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    async def configz(_: web.Request) -> web.Response:
        body = msgspec.json.encode({"componentconfig": configuration()})
        return web.Response(body=body, content_type="application/json")

    routes = {"/livez": live, "/healthz": live, "/readyz": ready, "/metrics": scrape, "/configz": configz}
    app = web.Application()
    app.add_routes(web.get(path, handler) for path, handler in routes.items())
    return app
