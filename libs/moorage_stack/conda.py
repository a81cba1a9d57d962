"""Installs a conda-forge package: `python -m moorage_stack.conda SPEC PREFIX CACHE`.

This is a program of its own because rattler's native threads can crash an interpreter that is
shutting down, and because a process can be interrupted at any point.
"""

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def install(spec: str, prefix: Path, cache: Path) -> None:
    records = await rattler.solve(
        ["conda-forge"],
        [spec],
        gateway=rattler.Gateway(cache_dir=cache / "repodata"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=cache / "packages", show_progress=False)


if __name__ == "__main__":
    try:
        asyncio.run(install(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])))
    except Exception as error:  # rattler's errors have no base class of their own
        print(error, file=sys.stderr, flush=True)
        os._exit(1)
    os._exit(0)
