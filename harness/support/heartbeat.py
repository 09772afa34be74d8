"""Signs of life during a wait whose length is not known."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from harness.support.console import log

FIRST_LINE_SECONDS, MAX_SILENT_SECONDS = 4, 60


class Heartbeat:
    """Logs a line once waits have added up to a few seconds, and then at growing intervals."""

    def __init__(self) -> None:
        self.waited, self.due = 0.0, FIRST_LINE_SECONDS

    @contextmanager
    def during(self, line: Callable[[], str]) -> Iterator[None]:
        """Count the `with` block as a wait."""
        start, done = time.monotonic() - self.waited, threading.Event()

        def beat() -> None:
            while not done.wait(start + self.due - time.monotonic()):
                log(line())
                self.due += min(self.due, MAX_SILENT_SECONDS)

        (thread := threading.Thread(target=beat, daemon=True)).start()
        try:
            yield
        finally:
            done.set()
            thread.join()
            self.waited = time.monotonic() - start
