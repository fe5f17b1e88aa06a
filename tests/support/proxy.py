"""A TCP proxy on loopback that can go silent, as a broken network does."""

import socket
import threading
from contextlib import suppress


class Proxy:
    """While it is cut, it forwards nothing, not even a close. What it holds goes out afterwards."""

    def __init__(self, host, port):
        self._target = host, port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.host, self.port = self._listener.getsockname()
        self._is_open = threading.Event()
        self._is_open.set()
        self._sockets = {self._listener}
        _in_thread(self._accept)

    def cut(self):
        self._is_open.clear()

    def heal(self):
        self._is_open.set()

    def close(self):
        self.heal()
        for each in list(self._sockets):
            self._end(each)

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self._sockets.add(client)
                _in_thread(self._serve, client)

    def _serve(self, client):
        self._is_open.wait()
        try:
            server = socket.create_connection(self._target)
        except OSError:
            return self._end(client)
        self._sockets.add(server)
        _in_thread(self._forward, server, client)
        return self._forward(client, server)

    def _forward(self, source, target):
        with suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                self._is_open.wait()
                target.sendall(data)
        self._is_open.wait()
        self._end(source)
        self._end(target)

    def _end(self, each):
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
        each.close()
        self._sockets.discard(each)


def _in_thread(target, *arguments):
    threading.Thread(target=target, args=arguments, daemon=True).start()
