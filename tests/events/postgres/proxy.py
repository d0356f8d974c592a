"""A network between a log and its server, which fails when it is told to."""

import asyncio


class Proxy:
    def __init__(self, server, location):
        self._server, self._database = server, location.rpartition("/")[2]
        self._writers, self._tasks = set(), set()
        self._flowing = asyncio.Event()
        self._flowing.set()
        self.refusing = False
        self.lose = None
        """`question` or `answer`: the part of the next commit with which its connection goes."""
        self.refuse_then = False
        self.commits = 0

    async def __aenter__(self):
        self._listener = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        port = self._listener.sockets[0].getsockname()[1]
        self.url = self._server.url(self._database, port)
        return self

    async def __aexit__(self, *_):
        self._listener.close()
        self.cut()
        self.mend()
        await asyncio.gather(*self._tasks)

    def cut(self, refuse=False):
        self.refusing = refuse
        for writer in self._writers:
            writer.transport.abort()

    def fall_silent(self):
        self._flowing.clear()

    def mend(self):
        self.refusing = False
        self._flowing.set()

    async def _serve(self, reader, writer):
        self._tasks.add(asyncio.current_task())
        if self.refusing:
            return writer.transport.abort()
        theirs, to_server = await asyncio.open_connection(self._server.host, self._server.port)
        self._writers |= {writer, to_server}
        return await asyncio.gather(
            self._pump(reader, to_server, writer, "question", b'"premises"'),
            self._pump(theirs, writer, to_server, "answer", b"\0\0\0\x07written"),
        )

    async def _pump(self, reader, writer, back, part, mark):
        try:
            while data := await reader.read(2**16):
                await self._flowing.wait()
                self.commits += part == "question" and b'{"locks"' in data
                if self.lose == part and mark in data:
                    self.lose, self.refusing = None, self.refuse_then
                    break
                writer.write(data)
            await self._flowing.wait()
        except ConnectionError:
            pass
        for each in (writer, back):
            each.close()
