"""Makes the group that holds an agent's tasks: beneath its own, so that its limits bind them."""

import contextlib
import json
import os
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from moorage_agent.limits.cgroup import UNIFIED, V1, V1_CONTROLLERS, V2, Cgroup
from moorage_agent.limits.slice import SUFFIX, Slice

AGENT_LEAF = "moorage-agent"
"""Under v2 a group has either processes or limited children, so the agent steps down into this."""
DELEGATE = "Give the agent a cgroup of its own, as with `systemd-run --scope -p Delegate=yes`"


class CannotEnforce(Exception):
    """The message says why, and what would help."""


class Place(NamedTuple):
    """Where a process is in one hierarchy."""

    mount: Path
    path: PurePosixPath

    @property
    def directory(self) -> Path:
        return self.mount / self.path.relative_to("/")


def places(mountinfo: str, membership: str) -> dict[str, Place]:
    """By controller, from the text of /proc/PID/mountinfo and /proc/PID/cgroup."""
    paths = {
        controller or UNIFIED: PurePosixPath(path)
        for _, controllers, path in (line.split(":", 2) for line in membership.splitlines())
        for controller in controllers.split(",")
    }
    found = {}
    for line in mountinfo.splitlines():
        mount, _, filesystem = line.partition(" - ")
        (root, point), (kind, *_, options) = mount.split()[3:5], filesystem.split()
        for name in {"cgroup": options.split(","), "cgroup2": [UNIFIED]}.get(kind, ()):
            if name in paths and paths[name].is_relative_to(root):
                found[name] = Place(Path(point), "/" / paths[name].relative_to(root))
    return found


def make_root(name: str, record: Path, engine_driver: str | None) -> Cgroup:
    """`record` remembers the place, since the next agent may be started in another group."""
    try:
        root = _recorded(record) or _choose(name, engine_driver)
        root.make()
    except OSError as error:
        raise CannotEnforce(
            f"{error.filename or 'cgroups'}: {error.strerror}. Run the agent as root, "
            "or in a delegated cgroup"
        ) from None
    directories = {key: str(path) for key, path in root.directories.items()}
    record.write_text(json.dumps([root.name, directories]))
    return root


def _recorded(record: Path) -> Cgroup | None:
    with contextlib.suppress(FileNotFoundError, ValueError):
        name, directories = json.loads(record.read_bytes())
        kind = V1 if "cpu" in directories else Slice if name.endswith(SUFFIX) else V2
        root = kind({key: Path(path) for key, path in directories.items()}, name)
        if root.children():
            _rejoin(root)
            return root
        root.remove()
    return None


def _rejoin(root: Cgroup) -> None:
    """systemd removes the last agent's scope, with our root, as soon as no process is in it."""
    if type(root) is V2 and (leaf := root.directories[UNIFIED].with_name(AGENT_LEAF)).exists():
        (leaf / "cgroup.procs").write_text(str(os.getpid()))


def _choose(name: str, engine_driver: str | None) -> Cgroup:
    own = places(Path("/proc/self/mountinfo").read_text(), Path("/proc/self/cgroup").read_text())
    v1 = own.keys() >= set(V1_CONTROLLERS)
    if engine_driver == "systemd" and not v1 and UNIFIED in own:
        unit = name.replace("-", "_") + SUFFIX
        return Slice({UNIFIED: own[UNIFIED].mount / unit}, unit)
    if engine_driver not in (None, "cgroupfs"):
        raise CannotEnforce(f"the engine's cgroup driver is {engine_driver}; choose cgroupfs")
    if v1:
        return _under_v1(own, for_engine=bool(engine_driver)).child(name)
    if UNIFIED in own:
        return _under_v2(own[UNIFIED]).child(name)
    raise CannotEnforce("the cpu, cpuacct and memory cgroup controllers are not all mounted")


def _under_v1(own: dict[str, Place], for_engine: bool) -> Cgroup:
    if not for_engine:
        return V1({each: own[each].directory for each in V1_CONTROLLERS}, "")
    # An engine takes one path for every hierarchy. The deepest is beneath the agent in each.
    path = max((own[each].path for each in V1_CONTROLLERS), key=lambda path: len(path.parts))
    if not all(path.is_relative_to(own[each].path) for each in V1_CONTROLLERS):
        raise CannotEnforce("the agent's cpu and memory cgroups have unrelated paths")
    directories = {key: Place(place.mount, path).directory for key, place in own.items()}
    return V1(directories, str(path).rstrip("/"))


def _under_v2(own: Place) -> Cgroup:
    if own.path.name == AGENT_LEAF:
        own = Place(own.mount, own.path.parent)
    directory = own.directory
    if missing := {"cpu", "memory"} - set((directory / "cgroup.controllers").read_text().split()):
        lacks = " or ".join(sorted(missing))
        raise CannotEnforce(f"{directory} has no {lacks} controller. {DELEGATE}")
    group = V2({UNIFIED: directory}, str(own.path).rstrip("/"))
    if (directory / "cgroup.type").exists():  # The root of all has none, and is exempt.
        if set((directory / "cgroup.procs").read_text().split()) - {str(os.getpid())}:
            raise CannotEnforce(f"other processes share {directory}. {DELEGATE}")
        (directory / AGENT_LEAF).mkdir(exist_ok=True)
        (directory / AGENT_LEAF / "cgroup.procs").write_text(str(os.getpid()))
    group.make()
    return group
