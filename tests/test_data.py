import gzip
import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from importlib.util import module_from_spec
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import requests
import torchvision
from PIL import Image
from urllib3.exceptions import MaxRetryError

from harness import InputError
from harness.contracts import RemoteFile
from harness.data import digits, folder
from harness.data.catalogue import load_dataset
from harness.data.downloads import fetch

CONTENT = b"architecture,accuracy\n" * 50


class Handler(SimpleHTTPRequestHandler):
    """Serves a folder, once it has had each fault that the server still lists."""

    def do_GET(self):
        self.server.requests += 1
        fault = self.server.faults.pop(0) if self.server.faults else None
        if fault is None:
            super().do_GET()
        elif fault != "hang up":
            self.send_response(200 if isinstance(fault, str) else fault)
            self.send_header("Retry-After", "9")
            if fault == "cut":
                self.send_header("Content-Length", str(len(CONTENT)))
            self.end_headers()
            self.wfile.write(CONTENT[:100])


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves its `folder` at its `address` on loopback, with an empty cache and no waiting."""
    (served := tmp_path / "served").mkdir()
    monkeypatch.setenv("HARNESS_DATA", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    http = HTTPServer(("127.0.0.1", 0), partial(Handler, directory=served))
    http.folder, http.address = served, f"http://127.0.0.1:{http.server_port}/"
    http.faults, http.pauses, http.requests = [], [], 0
    monkeypatch.setattr("harness.data.downloads.time", SimpleNamespace(sleep=http.pauses.append))
    threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
    yield http
    http.shutdown()
    http.server_close()


def remote(server, body=CONTENT):
    if body:
        (server.folder / "table.csv").write_bytes(body)
    sha256 = hashlib.sha256(CONTENT).hexdigest()
    return RemoteFile("table.csv", server.address + "table.csv", sha256)


def test_a_file_is_downloaded_once_and_others_may_read_it(server):
    path = fetch(remote(server))
    assert fetch(remote(server)).read_bytes() == CONTENT
    assert server.requests == 1
    assert path.stat().st_mode == (server.folder / "table.csv").stat().st_mode


@pytest.mark.parametrize(
    ("faults", "pauses"), [([429, 503], [9, 9]), (["cut", "hang up", "no length"], [1, 2, 4])]
)
def test_a_busy_server_or_a_cut_download_is_tried_again(server, faults, pauses):
    server.faults += faults
    assert fetch(remote(server)).read_bytes() == CONTENT
    assert server.pauses == pauses


@pytest.mark.parametrize(
    ("body", "cause", "requests"), [(b"<html>Sign in</html>", "checksum", 4), (None, "404", 1)]
)
def test_a_bad_download_leaves_nothing_and_says_where_to_put_the_file(
    body, cause, requests, server, tmp_path
):
    with pytest.raises(InputError, match=cause) as error:
        fetch(remote(server, body))
    assert str(tmp_path / "cache" / "table.csv") in str(error.value)
    assert (server.requests, list((tmp_path / "cache").iterdir())) == (requests, [])


@pytest.mark.parametrize(
    "error",
    [
        requests.exceptions.InvalidSchema("Missing dependencies for SOCKS support."),
        requests.ConnectionError(MaxRetryError(None, "/table.csv", OSError("unreachable"))),
    ],
)
def test_a_download_that_cannot_start_gives_its_own_cause_at_once(server, monkeypatch, error):
    monkeypatch.setattr(requests, "get", Mock(side_effect=error))
    with pytest.raises(InputError, match=r"SOCKS support|unreachable"):
        fetch(remote(server))
    assert not server.pauses


def test_a_failed_download_of_images_says_what_to_do(server, monkeypatch):
    monkeypatch.setattr(torchvision.datasets.CIFAR10, "url", server.address + "absent.tar.gz")
    with pytest.raises(InputError, match=r"HARNESS_DATA.*image folder"):
        load_dataset("cifar10")


def test_fashion_mnist_is_downloaded_once_and_mended_if_it_is_half_unpacked(
    server, tmp_path, monkeypatch
):
    resources = []
    for prefix, count in (("train", 30), ("t10k", 10)):
        labels = np.arange(count, dtype=np.uint8) % 10
        images = np.tile(labels, (28, 28, 1)).T
        for name, array in (("images-idx3", images), ("labels-idx1", labels)):
            header = np.array([0x800 + array.ndim, *array.shape], ">i4").tobytes()
            file, packed = f"{prefix}-{name}-ubyte.gz", gzip.compress(header + array.tobytes())
            (server.folder / file).write_bytes(packed)
            resources.append((file, hashlib.md5(packed).hexdigest()))
    monkeypatch.setattr(torchvision.datasets.FashionMNIST, "mirrors", [server.address])
    monkeypatch.setattr(torchvision.datasets.FashionMNIST, "resources", resources)
    server.faults.append(429)
    with ThreadPoolExecutor() as threads:
        dataset, other = threads.map(load_dataset, ["Fashion-MNIST"] * 2)
    assert (dataset.train.pixels.shape, dataset.mirror) == ((30, 28, 28, 1), True)
    assert (dataset.train.pixels[:, 5, 5, 0] == dataset.train.labels).all()
    unpacked = tmp_path / "cache/FashionMNIST/raw/train-images-idx3-ubyte"
    for length in (0, 100):
        unpacked.write_bytes(unpacked.read_bytes()[:length])
        assert load_dataset("fashion-mnist").fingerprint == other.fingerprint == dataset.fingerprint
    assert server.requests == 1 + len(resources)


def test_the_embedded_task_is_known_by_its_recipe_and_splits_by_source_digit():
    original, sources = digits.load(), []

    def spy(batch, *_):
        sources.extend(digit.tobytes() for digit in batch)
        return np.zeros((len(batch), 12, 12, 3), np.uint8)

    # A copy of the module, so that no cache answers for it or keeps its blank images.
    copy = module_from_spec(digits.__spec__)
    digits.__spec__.loader.exec_module(copy)
    copy._compose = spy
    changed = copy.load()
    assert changed.fingerprint == original.fingerprint
    parts = np.split(np.array(sources, object), [changed.search_images, len(changed.train)])
    assert sum(len(set(part)) for part in parts) == len(set(sources)) == 1797


def test_the_embedded_task_has_not_changed_without_a_new_version():
    dataset = digits.load()
    assert dataset.fingerprint == "digits-1"
    assert dataset.test.labels[:8].tolist() == [1, 9, 9, 7, 1, 8, 5, 0]
    assert dataset.train.pixels.mean() == pytest.approx(67.03, abs=0.1)


def write_images(root, parts=("train", "test")):
    for part in parts:
        for shade, name in enumerate(("cat", "dog")):
            (root / part / name).mkdir(parents=True)
            for index in range(15):
                image = Image.new("RGB", (10, 8), (200 * shade, index, len(part)))
                image.save(root / part / name / f"{index}.PNG")
    return root


def test_a_folder_is_shuffled_and_known_by_its_contents(tmp_path):
    first, moved = (folder.load(write_images(tmp_path / name)) for name in "ab")
    assert first.fingerprint == moved.fingerprint
    assert first.train.pixels.shape == (30, 8, 10, 3)
    assert (first.train.pixels[:, 0, 0, 0] == 200 * first.train.labels).all()
    assert set(first.train.labels[:10]) == {0, 1}
    Image.new("RGB", (10, 8)).save(tmp_path / "b" / "test" / "dog" / "0.PNG")
    assert folder.load(tmp_path / "b").fingerprint != first.fingerprint


def test_a_folder_without_a_test_part_holds_some_out(tmp_path):
    dataset = folder.load(write_images(tmp_path, [""]))
    assert (len(dataset.train), len(dataset.test)) == (25, 5)


def test_odd_images_are_converted_and_stray_files_passed_over(tmp_path):
    cats = write_images(tmp_path) / "train" / "cat"
    Image.new("L", (31, 17), 9).save(cats / "grey.jpg")
    for stray in ("Thumbs.db", "._0.PNG", "notes.txt"):
        (cats / stray).write_text("stray")
    assert folder.load(tmp_path).train.pixels.shape == (31, 8, 10, 3)
    (cats / "broken.png").write_text("stray")
    with pytest.raises(InputError, match=r"broken\.png is not a readable image"):
        folder.load(tmp_path)


def test_a_folder_too_large_for_memory_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("harness.data.dataset.MEMORY_SHARE", 1e-9)
    with pytest.raises(InputError, match="image_size"):
        folder.load(write_images(tmp_path))


@pytest.mark.slow
def test_real_cifar_images(cifar_folder):
    dataset = load_dataset(str(cifar_folder))
    assert dataset.train.pixels.shape == (1000, 32, 32, 3)
    assert (dataset.class_names[:2], dataset.mirror) == (("airplane", "automobile"), True)
    assert len(set(dataset.train.labels[:64])) == 10


def test_a_folder_with_imagenets_unlabelled_test_part_and_a_16_bit_image(tmp_path):
    for part in ("train/a", "train/b", "val/a", "val/b", "test"):
        (tmp_path / part).mkdir(parents=True)
        for number in range(10):
            Image.new("RGB", (8, 8)).save(tmp_path / part / f"{number}.png")
    assert len(load_dataset(str(tmp_path)).test) == 20
    Image.new("I;16", (8, 8), 9000).save(tmp_path / "train/a/deep.png")
    with pytest.raises(InputError, match=r"deep\.png .* more than 8 bits"):
        load_dataset(str(tmp_path))
