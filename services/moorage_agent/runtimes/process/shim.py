"""The parent of one container, health check or exec command. It outlives the agent.

It is a program of its own, run with `python -I -S` and an `Orders` dict, marshalled, on standard
input. There is one for every container, so it imports next to nothing.

It inherits a locked record, and holds the lock for as long as anything of the container lives.
It appends `pid ID` to the record once the command runs, and `exit CODE` at the end. Standard
output closes once the command runs, or else says which step failed, and with which errno.
"""

import marshal
import os
import resource
import signal
import sys
import time

CLONE_NEWNS, CLONE_NEWNET = 0x20000, 0x40000000
MS_BIND, MS_REC, MS_SLAVE = 0x1000, 0x4000, 0x80000
IGNORED = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGPIPE, signal.SIGXFSZ)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn, TypedDict

    class Orders(TypedDict):
        argv: list[str]
        environment: dict[str, str]
        directory: str
        user: tuple[int, int, list[int]] | None
        procs_files: list[str]
        """The `cgroup.procs` files of the groups to join."""
        owns_groups: bool
        """Whether every process in those groups is killed when the command exits."""
        namespace: str
        resolver: str
        ulimits: list[tuple[str, int, int]]
        output: int
        streams: list[int]
        """If there are any: standard input, output and error, in place of `output`."""
        record: int


def main() -> None:
    orders: Orders = marshal.loads(sys.stdin.buffer.read())
    for number in IGNORED:
        signal.signal(number, signal.SIG_IGN)
    failures, failure = os.pipe()
    if (leader := os.fork()) == 0:
        _become_command(orders, failure)
    try:
        for each in (failure, *orders["streams"]):
            os.close(each)
        if failed := os.read(failures, 256):
            os.write(1, failed)
            return
        os.write(orders["record"], b"pid %d\n" % leader)
        os.close(1)
        # The leader stays a zombie until the end, so its id is not reused while it is signalled.
        ended = os.waitid(os.P_PID, leader, os.WEXITED | os.WNOWAIT)
    finally:
        kill_members(leader, orders["procs_files"] if orders["owns_groups"] else [])
        os.waitpid(leader, 0)
    assert ended
    code = ended.si_status if ended.si_code == os.CLD_EXITED else 128 + ended.si_status
    os.write(orders["record"], b"exit %d\n" % code)


def _become_command(orders: "Orders", failure: int) -> "NoReturn":
    step = "session"
    try:
        os.setsid()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(orders["output"], 1)
        os.dup2(orders["output"], 2)
        for number, stream in enumerate(orders["streams"]):
            os.dup2(stream, number)
            os.close(stream)
        if os.isatty(0):
            _take_terminal()
        os.close(orders["output"])
        os.close(orders["record"])
        for number in IGNORED:
            signal.signal(number, signal.SIG_DFL)
        step = "network"
        if orders["namespace"] or orders["resolver"]:
            _enter(orders["namespace"], orders["resolver"])
        step = "cgroup"
        for procs_file in orders["procs_files"]:
            os.write(os.open(procs_file, os.O_WRONLY), b"0")
        for name, soft, hard in orders["ulimits"]:
            step = f"ulimit {name}"
            resource.setrlimit(getattr(resource, f"RLIMIT_{name.upper()}"), (soft, hard))
        step = "user"
        if orders["user"]:
            uid, gid, groups = orders["user"]
            os.setgroups(groups)
            os.setgid(gid)
            os.setuid(uid)
        step = "directory"
        os.chdir(orders["directory"])
        step = "command"
        _execute(orders["argv"], orders["environment"])
    except Exception as error:
        os.write(failure, b"%d %s" % (getattr(error, "errno", None) or 22, step.encode()))
    finally:
        os._exit(127)


def _take_terminal() -> None:
    """Makes standard input the controlling terminal, so that Ctrl-C and job control work."""
    import fcntl
    import termios

    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    for number in (signal.SIGQUIT, signal.SIGTSTP):  # The agent may have inherited them ignored.
        signal.signal(number, signal.SIG_DFL)


def _execute(argv: list[str], environment: dict[str, str]) -> None:
    """`os.execvpe` imports a module, which the task's user may not be able to read."""
    directories = [""] if "/" in argv[0] else environment["PATH"].split(":")
    errors: list[OSError] = []
    for directory in directories:
        try:
            os.execve(os.path.join(directory, argv[0]), argv, environment)  # noqa: PTH118
        except OSError as error:
            errors.append(error)
    raise min(errors, key=lambda error: isinstance(error, FileNotFoundError | NotADirectoryError))


def _enter(namespace: str, resolver: str) -> None:
    import ctypes

    libc = ctypes.CDLL(None, use_errno=True)

    def check(result: int) -> None:
        if result:
            raise OSError(ctypes.get_errno(), "")

    if namespace:
        check(libc.setns(os.open(namespace, os.O_RDONLY), CLONE_NEWNET))
    if resolver:
        check(libc.unshare(CLONE_NEWNS))
        check(libc.mount(None, b"/", None, ctypes.c_ulong(MS_REC | MS_SLAVE), None))
        source, flags = os.fsencode(resolver), ctypes.c_ulong(MS_BIND)
        check(libc.mount(source, b"/etc/resolv.conf", None, flags, None))


def members(leader: int) -> set[int]:
    """The living processes of a session."""
    found = set()
    for pid in (int(name) for name in os.listdir("/proc") if name.isdigit()):  # noqa: PTH208
        try:
            if os.getsid(pid) == leader:
                stat = _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
                # A zombie holds no ports, unless only its first thread has ended so far.
                if stat[0] not in b"ZX" or int(stat[17]) > 1:
                    found.add(pid)
        except (OSError, IndexError):
            continue
    return found


def kill_members(leader: int, procs_files: list[str]) -> None:
    """Returns when they are gone: a port is free only then, not once the signal is sent."""
    pause = 0.002
    # One signal to the group also catches a member that forks while the others are listed.
    _kill(-leader)
    while left := members(leader).union(*(map(int, _read(each).split()) for each in procs_files)):
        for pid in (-leader, *filter(None, left)):
            _kill(pid)
        time.sleep(pause)
        pause = min(2 * pause, 1)


def _kill(pid: int) -> None:
    try:
        os.kill(pid, signal.SIGKILL)
    except (ProcessLookupError, PermissionError):
        return


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:  # noqa: PTH123
            return file.read()
    except OSError:
        return b""


if __name__ == "__main__":
    main()
