"""What a process has used."""

import asyncio
import re
from pathlib import Path

import psutil


def cpu_seconds(process):
    times = psutil.Process(process.pid).cpu_times()
    return times.user + times.system


def resident_mib(process):
    return psutil.Process(process.pid).memory_info().rss / 2**20


def peak_mib(process):
    """Only Linux keeps the peak; elsewhere this is the present figure."""
    if not psutil.LINUX:
        return resident_mib(process)
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024


async def until_idle(process, cores=0.1):
    """Returns its CPU seconds, once a second has passed in which it used less than that."""
    while True:
        before = cpu_seconds(process)
        await asyncio.sleep(1)
        if (spent := cpu_seconds(process)) - before <= cores:
            return spent
