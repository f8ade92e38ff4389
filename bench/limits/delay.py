"""A proxy on loopback that makes each HTTP request to a local server wait, as distance would."""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

LOOPBACK = "127.0.0.1"


@dataclass
class Proxy:
    server_port: int
    port: int = 0
    seconds: float = 0
    requests: int = 0

    async def serve(self, asking: asyncio.StreamReader, asker: asyncio.StreamWriter) -> None:
        answering, answerer = await asyncio.open_connection(LOOPBACK, self.server_port)
        # HTTP/1.1 clients take turns, so what follows an answer is a new request.
        is_answered = True

        async def pass_on(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
            nonlocal is_answered
            with suppress(ConnectionError):
                while data := await source.read(1 << 20):
                    is_new, is_answered = is_answered and source is asking, source is answering
                    if is_new:
                        self.requests += 1
                        await asyncio.sleep(self.seconds)
                    sink.write(data)
                    await sink.drain()
            sink.close()

        await asyncio.gather(pass_on(asking, answerer), pass_on(answering, asker))


async def close(server: asyncio.Server) -> None:
    server.close()
    if connections := asyncio.all_tasks() - {asyncio.current_task()}:
        for connection in connections:
            connection.cancel()
        await asyncio.gather(*connections, return_exceptions=True)


@contextmanager
def delaying(server_port: int) -> Iterator[Proxy]:
    proxy, loop = Proxy(server_port), asyncio.new_event_loop()
    server = loop.run_until_complete(asyncio.start_server(proxy.serve, LOOPBACK, 0, backlog=1024))
    proxy.port = server.sockets[0].getsockname()[1]
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield proxy
    finally:
        asyncio.run_coroutine_threadsafe(close(server), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
