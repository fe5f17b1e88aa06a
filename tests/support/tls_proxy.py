"""A reverse proxy on loopback that ends TLS, as one in front of the console does."""

import asyncio
import re
import socket
import ssl
from contextlib import contextmanager, suppress
from functools import partial
from threading import Event, Thread

from tests.support.certificates import write_certificates


async def _pipe(reader, writer):
    with suppress(OSError):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()
    writer.close()


async def _forward(port, reader, writer):
    """Like nginx by default, it replaces `Host`, and sends no header that tells of the proxy."""
    with suppress(OSError, asyncio.IncompleteReadError):
        head = await reader.readuntil(b"\r\n\r\n")
        head = re.sub(rb"(?im)^host: [^\r]*", b"Host: 127.0.0.1:%d" % port, head)
        head = re.sub(rb"(?im)^connection: keep-alive", b"Connection: close", head)
        answers, requests = await asyncio.open_connection("127.0.0.1", port)
        requests.write(head)
        await asyncio.gather(_pipe(reader, requests), _pipe(answers, writer))
    writer.close()


@contextmanager
def tls_proxy(folder, port):
    """Gives the public address of the server on `port`. Websockets pass through."""
    write_certificates(folder)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(folder / "server.crt", folder / "server.key")
    listener, stopping = socket.create_server(("127.0.0.1", 0)), Event()

    async def serve():
        server = await asyncio.start_server(partial(_forward, port), sock=listener, ssl=context)
        await asyncio.to_thread(stopping.wait)
        server.close()

    (thread := Thread(target=asyncio.run, args=(serve(),))).start()
    try:
        yield f"https://localhost:{listener.getsockname()[1]}"
    finally:
        stopping.set()
        thread.join()
