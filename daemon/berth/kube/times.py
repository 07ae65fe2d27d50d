"""Times as the API server wants them."""

import time
from datetime import UTC, datetime


def micro_time(seconds: float | None = None) -> str:
    """For Events and Leases, which take exactly six decimals."""
    moment = datetime.fromtimestamp(time.time() if seconds is None else seconds, UTC)
    return moment.isoformat(timespec="microseconds").replace("+00:00", "Z")


def whole_time() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
