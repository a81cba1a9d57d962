"""What the three servers share: a directory, ports, and a way to run alone."""

import signal
import subprocess
import time
from abc import ABC, abstractmethod
from pathlib import Path
from typing import ClassVar, Self

from moorage_core.errors import Unavailable
from moorage_stack import logs
from moorage_stack.files import private_directory
from moorage_stack.ports import Ports
from moorage_stack.probes import problems
from moorage_stack.program import Program, Tier

READY_TIMEOUT = 120.0


class Server(ABC):
    name: ClassVar[str]

    def __init__(
        self, directory: Path, ports: Ports | None = None, log: Path | None = None
    ) -> None:
        self.directory = private_directory(directory.absolute())
        self.log = log or self.directory / f"{self.name}.log"
        self._ports = ports or Ports(self.directory / "ports.json")
        self._process: subprocess.Popen[bytes] | None = None
        self._choose_endpoints()

    @abstractmethod
    def _choose_endpoints(self) -> None:
        """Claim ports and credentials."""

    @abstractmethod
    def prepare(self) -> Program:
        """Fetch the server and write its configuration."""

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    def start(self) -> None:
        """Run the server as a child of this process, and return once it answers."""
        if self._process:
            return
        program = self.prepare()
        self._process = process = program.spawn()
        deadline = time.monotonic() + READY_TIMEOUT
        try:
            while problem := problems([program.probe])[0]:
                if process.poll() is not None or time.monotonic() > deadline:
                    tail = logs.tail(self.log)
                    raise Unavailable(f"{self.name} did not start: {problem}\n{tail}")
                time.sleep(0.1)
        except BaseException:
            self.kill()
            raise

    def stop(self) -> None:
        self._end(signal.SIGTERM)

    def kill(self) -> None:
        self._end(signal.SIGKILL)

    def _end(self, signum: signal.Signals) -> None:
        if process := self._process:
            process.send_signal(signum)
            try:
                process.wait(Tier.SERVER.grace)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
            self._process = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._ports.release()
