"""Tells a connection that has gone silent from one whose statement is merely slow.

TCP keepalives cannot, because a proxy answers them while it forwards nothing. A timeout cannot
either, because it would end a long statement each time that it is tried. So while a caller waits
and no byte moves, the server is asked on a second connection whether it is working for the first.
"""

import logging
import math
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import ClassVar

log = logging.getLogger(__name__)

ASK_AFTER_S: float = 10
"""How long a silence lasts before each question. It also limits the wait for an answer."""
SILENT = "the connection has gone silent"
_RECENT_S = 60
_REMEMBERED_S = 600

IsWorking = Callable[[bool], bool]
"""Asks the server. If it is given True and the answer is no, it also ends the session."""


def new_session_name(prefix: str) -> str:
    """A name by which another connection can find a session. Its id may be reused or a pooler's."""
    return f"{prefix} {secrets.token_hex(4)}"


class Watchdog:
    active_at_s: ClassVar[float] = -math.inf
    """When the main thread was last seen talking to a server, or waiting for one under watch."""
    _silent_at_s: ClassVar[float] = -math.inf
    _last_given_up: ClassVar[dict[str, tuple[float, int]]] = {}

    def __init__(
        self, title: str, is_working: IsWorking, *, denials: int = 2, sees_bytes: bool = True
    ) -> None:
        """It takes two `denials`, since after the first the server's answer may be on its way.

        Unless it `sees_bytes`, a large value on a slow link looks like silence. It then waits
        twice as long as the last watchdog of this title did, if that gave up a short while ago.
        """
        self._title, self._is_working, self._sees_bytes = title, is_working, sees_bytes
        at_s, earlier = self._last_given_up.get(title, (-math.inf, 0))
        is_repeated = not sees_bytes and time.monotonic() - at_s < _REMEMBERED_S
        self._most_denials = 2 * earlier if is_repeated else denials
        self.reset()

    @classmethod
    def has_seen_silence(cls) -> bool:
        """If so, a connection that is closed now may stay open at the server."""
        return time.monotonic() - cls._silent_at_s < _RECENT_S

    @staticmethod
    def note_activity() -> None:
        if threading.current_thread() is threading.main_thread():
            Watchdog.active_at_s = time.monotonic()

    def reset(self) -> None:
        """Call it when a wait begins, and whenever bytes move."""
        self._denials = 0
        self._wait_again()

    def is_silent(self) -> bool:
        """Call it often during a wait. After True, the caller closes the connection."""
        if time.monotonic() < self._ask_at_s:
            return False
        is_last = self._denials + 1 >= self._most_denials
        self._denials += not self._is_working(is_last)
        self._wait_again()
        if self._denials < self._most_denials:
            return False
        log.debug("The connection to %s has gone silent.", self._title)
        Watchdog._silent_at_s = now = time.monotonic()
        if not self._sees_bytes:
            self._last_given_up[self._title] = now, self._most_denials
        return True

    @contextmanager
    def watching(self, abort: Callable[[], None]) -> Iterator[None]:
        """For a call that blocks. `abort` is called on another thread, and makes it fail."""
        has_ended = threading.Event()

        def watch() -> None:
            while not has_ended.wait(ASK_AFTER_S / 10):
                if self.is_silent():
                    return abort()
            return None

        self.reset()
        threading.Thread(target=watch, name="rowtailor-watchdog", daemon=True).start()
        try:
            yield
        finally:
            has_ended.set()

    def _wait_again(self) -> None:
        self._ask_at_s = time.monotonic() + ASK_AFTER_S
        self.note_activity()
