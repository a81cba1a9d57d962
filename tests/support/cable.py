"""A TCP connection to the gateway that a test can freeze or cut."""

import asyncio
import contextlib


class Cable:
    def __init__(self, port):
        self._port = port
        self._writers = []
        self._flowing = asyncio.Event()
        self._flowing.set()
        self._cut = False

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._connect, "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self.cut()
        self._flowing.set()
        self._server.close()

    def freeze(self):
        """Nothing is lost, and nothing arrives until `mend`."""
        self._flowing.clear()

    def cut(self):
        self._cut = True
        for writer in self._writers:
            writer.close()

    def mend(self):
        self._cut = False
        self._flowing.set()

    async def _connect(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            if not self._cut:
                far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._port)
                self._writers += [writer, far_writer]
                await asyncio.gather(self._pump(reader, far_writer), self._pump(far_reader, writer))

    async def _pump(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(65536):
                await self._flowing.wait()
                writer.write(data)
