"""The download cache."""

import os
import time
from pathlib import Path

from harness.contracts import InputError, RemoteFile
from harness.support.console import log
from harness.support.text import shorten

TIMEOUT_SECONDS = 30
PAUSES = (1, 2, 4)
"""Seconds before each further try."""
MAX_PAUSE = 60
BUSY = (408, 429, 500, 502, 503, 504)


class Unavailable(InputError):
    """A download failed."""


def cache_folder() -> Path:
    """`HARNESS_DATA`, or else the user's cache folder."""
    if chosen := os.environ.get("HARNESS_DATA"):
        return Path(chosen).expanduser()
    import pooch

    return Path(pooch.os_cache("proxy-harness"))


def fetch(file: RemoteFile) -> Path:
    """The cached file, downloaded first if it is absent or its hash is wrong."""
    return download(file.url, f"sha256:{file.sha256}", cache_folder() / file.name)


def download(url: str, known_hash: str | None, path: Path) -> Path:
    """The file at `path`, which appears only once it is whole and has the hash."""
    import pooch

    def transfer(url: str, partial: str, _: object) -> None:
        log(f"Downloading {url}")
        Path(partial).unlink()  # pooch made it private, and a cache may be shared.
        pooch.HTTPDownloader(timeout=TIMEOUT_SECONDS)(url, partial, None)

    pooch.get_logger().setLevel("WARNING")
    pauses = list(PAUSES)
    while True:
        try:
            pooch.retrieve(url, known_hash, path.name, path.parent, downloader=transfer)
            return path
        except OSError as error:  # first, since some of requests' errors are ValueErrors too
            cause = f"the download failed with {type(error).__name__}: {shorten(str(error), 200)}"
            wait = _wait_after(error)
        except ValueError:  # as when a server that gave no length is cut off
            cause, wait = "the download's checksum is wrong", 0
        if wait is None or not pauses:
            raise Unavailable(
                f"{path.name} is missing from the cache or damaged, and {cause.rstrip('.')}. Get "
                f"{url} and put it at {path}, or set HARNESS_DATA to a folder that holds it."
            )
        time.sleep(min(max(wait, pauses.pop(0)), MAX_PAUSE))


def _wait_after(error: OSError) -> int | None:
    """The seconds that the server asks for, or None if it can't help to try again."""
    import requests
    from urllib3.exceptions import MaxRetryError

    if isinstance(error, requests.HTTPError) and error.response is not None:
        asked = error.response.headers.get("Retry-After", "")
        seconds = int(asked) if asked.isdecimal() else 0
        return seconds if error.response.status_code in BUSY else None
    # Without a network, the connection is never made. That is reported at once.
    never_connected = any(isinstance(cause, MaxRetryError) for cause in error.args)
    is_cut = isinstance(error, requests.ConnectionError) and not never_connected
    others = requests.ReadTimeout, requests.exceptions.ChunkedEncodingError
    return 0 if is_cut or isinstance(error, others) else None
