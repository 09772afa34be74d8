"""The command that gets the tests' real data, against a local server of made-up files."""

import hashlib
import io
import json
import tarfile
from dataclasses import replace

import pandas as pd
import pytest

from spaces import nb201
from tests import real_data
from tests.test_data import server  # noqa: F401

CELL = "|none~0|+|none~0|none~1|+|skip_connect~0|none~1|none~2|"
OTHER_CELL = CELL.replace("skip_connect", "nor_conv_3x3")
PAIRS = [(0, 0), (1, 1), (2, 2), (0, 3), (3, 4), (1, 5), (4, 6), (2, 0)]


def archive(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(f"repository-commit/{name}")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return packed.getvalue()


@pytest.fixture
def served(server, monkeypatch):  # noqa: F811
    """Sends every download to the local server, and expects the made-up file's hash."""
    folder, address = server.folder, server.address
    darts = {"idx": "7", "val_accuracy": 90.5, "nwot": {"score": 3.5, "time": 0.1}}
    texts = {file.name: "unread" for file in real_data.TABLES} | {
        nb201.CELLS.name: f"file id,arch str,validation accuracy\n0,{CELL},1\n1,{OTHER_CELL},2\n",
        nb201.ACCURACIES["cifar10"].name: "index,accuracy\n0,50.0\n1,60.0\n",
        real_data.NB201_SCORES.name: f"net,net_str,nwot\nb,{OTHER_CELL},2.5\na,{CELL},1.5\n",
        real_data.DARTS_SCORES.name: json.dumps({"cifar10": {str([PAIRS, PAIRS[::-1]]): darts}}),
    }
    files = {name: text.encode() for name, text in texts.items()}
    files[real_data.IMAGES.name] = archive({".gitignore": b"x", "train/cat/0001.jpg": b"pixels"})
    for name, content in files.items():
        (folder / name).write_bytes(content)
    download = real_data.download

    def local(file, folder):
        sha256 = file.sha256 and hashlib.sha256(files[file.name]).hexdigest()
        return download(replace(file, url=address + file.name, sha256=sha256), folder)

    monkeypatch.setattr(real_data, "download", local)
    return folder


def test_the_folder_has_what_the_tests_read(served, tmp_path, capsys):
    data = tmp_path / "data"
    real_data.main([str(data)])
    assert f"The data is in {data.resolve()}." in capsys.readouterr().out
    assert len(list(data.glob("upstream/*"))) == 8
    with tarfile.open(data / "cifar10-jpeg.tar.xz", "r:xz") as images:
        assert images.getnames() == ["train/cat/0001.jpg"]
        assert images.extractfile("train/cat/0001.jpg").read() == b"pixels"
    assert pd.read_csv(data / "published/nb201-zero-cost.csv").to_dict("list") == {
        "architecture": [OTHER_CELL, CELL],
        "accuracy": [60, 50],
        "nwot": [2.5, 1.5],
    }
    (row,) = pd.read_csv(data / "published/darts-zero-cost.csv").to_dict("records")
    assert row.pop("normal").startswith("max_pool_3x3:0 avg_pool_3x3:1 skip_connect:2 ")
    assert row.pop("reduce").startswith("max_pool_3x3:2 dil_conv_5x5:4 ")
    assert row == {"surrogate_val_acc": 90.5, "nwot": 3.5}


def test_a_failed_download_is_named_and_a_second_try_gets_only_the_rest(served, tmp_path):
    data, last = tmp_path / "data", served / real_data.DARTS_SCORES.name
    last.rename(tmp_path / "hidden")
    with pytest.raises(SystemExit, match=f"{last.name} is missing"):
        real_data.main([str(data)])
    assert [file.name for file in data.glob("published/*")] == ["nb201-zero-cost.csv"]

    for file in served.iterdir():
        file.unlink()
    (tmp_path / "hidden").rename(last)
    real_data.main([str(data)])
    assert (data / "published/darts-zero-cost.csv").exists()


def test_a_table_with_the_wrong_hash_is_not_kept(served, tmp_path):
    (served / real_data.TABLES[0].name).write_text("changed")
    with pytest.raises(SystemExit, match="checksum"):
        real_data.main([str(tmp_path / "data")])
    assert not list(tmp_path.glob("data/upstream/*"))
