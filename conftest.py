import gc
import os
import tarfile
from pathlib import Path

import pytest
import torch
from threadpoolctl import threadpool_limits

from harness.contracts import Data, Split

torch.set_num_threads(1)


def pytest_collection_finish():
    """Tests run side by side, in processes that hold millions of the libraries' objects."""
    threadpool_limits(1, "blas")
    gc.set_threshold(50_000)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")


@pytest.fixture(autouse=True)
def decoded_folders(monkeypatch, tmp_path_factory):
    """Keeps the tests' image folders out of the user's cache."""
    cache = tmp_path_factory.getbasetemp() / "decoded-folders"
    monkeypatch.setattr("harness.data.folder.location", lambda: cache)


@pytest.fixture(autouse=True)
def derived_files(monkeypatch, tmp_path_factory):
    """Keeps what the spaces work out once, such as nb101's row order, out of the user's cache."""
    cache = tmp_path_factory.getbasetemp() / "derived"
    monkeypatch.setattr("spaces.shared.derived.location", lambda: cache)


@pytest.fixture
def no_gc(monkeypatch):
    """The memory gauge collects garbage first, which takes longer than a small evaluation."""
    monkeypatch.setattr("gc.collect", lambda *_: 0)


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(os.environ.get("HARNESS_TEST_DATA") or Path(__file__).with_name("test-data"))
    if not folder.is_dir():
        pytest.skip("real data is absent: get it with `tox -e data` (see docs/testing.md)")
    return folder.resolve()


@pytest.fixture(scope="session")
def cifar_folder(shared_data, tmp_path_factory):
    """The first 100 images of each class and split."""
    folder = tmp_path_factory.mktemp("cifar10-subset", numbered=False)
    with tarfile.open(shared_data / "cifar10-jpeg.tar.xz", "r|xz") as archive:
        for member in archive:
            if member.isfile() and Path(member.name).stem < "0100":
                target = folder.joinpath(*Path(member.name).parts[-3:])
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(archive.extractfile(member).read())
    return folder


@pytest.fixture(scope="session")
def tiny_data():
    generator = torch.Generator().manual_seed(0)

    def split(count):
        pixels = torch.randint(256, (count, 12, 12, 3), dtype=torch.uint8, generator=generator)
        mean, std = torch.full((3, 1, 1), 128.0), torch.full((3, 1, 1), 74.0)
        return Split(pixels.permute(0, 3, 1, 2), torch.arange(count) % 4, mean, std)

    return Data(split(128), split(64), classes=4, mirror=False)
