import json
import multiprocessing
import os
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch import nn

from harness import InputError, train
from harness.cli import main
from harness.commands.train.command import make_job
from harness.commands.train.data import Streamed
from harness.commands.train.loop import Loop
from harness.commands.train.report import independent_images, r2_interval
from harness.data.folder_layout import list_images
from harness.data.image_files import open_image
from harness.evaluate.workers.torch_faults import is_faulty
from harness.plan import folder as folders
from harness.plan.definition import Definition
from tests.faulty_pooling import faulty_pooling
from tests.plugins import Widths
from tests.studies import skip_figures

ROOT = Path(__file__).parents[1]
RELEASED = ROOT / "tests" / "released"
CPU = torch.device("cpu")
CLASSES, TEST_IMAGES = 7, 35
CELL = " ".join(["2 0 1 1"] * 4 + ["5 0 2 1"] + ["0 0 1 1"] * 5)
SMALL = {"architecture": CELL, "layers": 2, "channels": 4, "batch": 16, "epochs": 3}
BOTH = pytest.mark.parametrize("recipe", ["cifar", "imagenet"])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Noisy images whose colour gives their class."""
    root, rng = tmp_path_factory.mktemp("images"), np.random.default_rng(0)
    for split, count in (("train", 10), ("test", TEST_IMAGES // CLASSES)):
        for label in range(CLASSES):
            (root / split / str(label)).mkdir(parents=True)
            colour = np.array([label >> bit & 1 for bit in range(3)])
            for index in range(count):
                pixels = 150 * colour + rng.integers(100, size=(12, 12, 3))
                Image.fromarray(pixels.astype(np.uint8)).save(root / f"{split}/{label}/{index}.png")
    return root


@pytest.fixture(autouse=True)
def no_figures(monkeypatch):
    """The run `finished`, which is made before this, draws them."""
    skip_figures(monkeypatch)


def small(folder, recipe="cifar", **changes):
    """A paper's recipe, with every source of randomness, at a tiny size."""
    settings = {"data": str(folder), "recipe": recipe, "preset": "paper", "device": "cpu"}
    size = {"image_size": 32, "rate": 0.05} if recipe == "imagenet" else {}
    return settings | SMALL | size | {"export": False} | changes


def words(settings):
    return [f"{key}={value}" for key, value in settings.items()]


def python(*arguments, cwd=ROOT):
    command, environment = [sys.executable, *arguments], os.environ | {"OMP_NUM_THREADS": "1"}
    return subprocess.run(
        command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=600
    )


def state(out):
    return torch.load(out / "checkpoint.pt", map_location="cpu", weights_only=True)


def assert_identical(first, second):
    first, second = state(first), state(second)
    torch.testing.assert_close(first["network"], second["network"], rtol=0, atol=0)
    for column in ("train_loss", "test_loss", "top1", "top5"):
        assert [row[column] for row in first["curve"]] == [row[column] for row in second["curve"]]


def held_out(folder):
    files = list_images(folder).test
    pixels = torch.tensor(np.stack([open_image(path) for path, _ in files]))
    return pixels.permute(0, 3, 1, 2).contiguous() / 255, torch.tensor([y for _, y in files])


def assert_scores(logits, labels, row):
    ranked = logits.topk(5).indices == labels[:, None]
    loss = nn.functional.cross_entropy(logits, labels)
    assert row["test_loss"] == pytest.approx(float(loss), rel=1e-4)
    assert row["top1"] == pytest.approx(100 * int(ranked[:, 0].sum()) / len(labels))
    assert row["top5"] == pytest.approx(100 * int(ranked.sum()) / len(labels))


def interrupt_in(epoch, monkeypatch):
    run_epoch = Loop.run_epoch

    def interrupted(self):
        if len(self.curve) + 1 == epoch:
            raise KeyboardInterrupt
        run_epoch(self)

    monkeypatch.setattr(Loop, "run_epoch", interrupted)


@pytest.fixture(scope="module")
def finished(folder, tmp_path_factory):
    return train(**small(folder, export=True, out=tmp_path_factory.mktemp("finished")))


class Classifier(nn.Module):
    def __init__(self, wrap, lazy):
        super().__init__()
        self.wrap, self.stem = wrap, nn.Conv2d(3, 2, 3, 2)
        self.head = nn.LazyLinear(CLASSES) if lazy else nn.Linear(50, CLASSES)

    def forward(self, x):
        return self.wrap(self.head(self.stem(x).view(x.size(0), -1)))


class Spellings(Widths):
    """One network in several forms."""

    def build(self, genome, blueprint):
        wrap = {
            2: lambda logits: (logits, None),
            3: lambda logits: {"logits": logits.softmax(1)},
            6: lambda logits: (logits[:, :2], logits[:, :3]),
        }.get(genome, lambda logits: logits)
        network = Classifier(wrap, lazy=genome == 4)
        return network.double() if genome == 5 else network


def test_any_form_of_a_network_trains_alike(folder, tmp_path):
    def trained(form, export=False):
        keys = {"data": str(folder), "spaces": Spellings(), "batch": 16, "epochs": 1}
        return train(**keys, architecture=f"w{form}", export=export, out=tmp_path / str(form))

    columns = ["train_loss", "test_loss", "top1"]
    expected = trained(1).curve[columns]
    for form in (2, 3, 4, 5):
        run = trained(form, export=form == 2)
        assert not run.export_failure
        pd.testing.assert_frame_equal(run.curve[columns], expected, rtol=1e-4)
    with pytest.raises(InputError, match="can't tell the logits"):
        trained(6)


def test_the_paper_preset_gives_the_papers_recipes():
    shared = {"optimizer": "sgd-momentum", "flip": True, "auxiliary": 0.4, "clip": 5}
    shared |= {"images": None, "valid_images": None, "precision": "bfloat16"}
    cifar = {"layers": 20, "channels": 34, "epochs": 600, "batch": 96, "rate": 0.025}
    cifar |= {"schedule": "cosine", "final_rate": 0, "warmup_epochs": 0, "weight_decay": 3e-4}
    cifar |= {"cutout": 16 / 32, "shift": 4 / 32, "drop_path": 0.2, "label_smoothing": 0}
    imagenet = {"layers": 14, "channels": 48, "epochs": 250, "batch": 1024, "rate": 0.5}
    imagenet |= {"schedule": "linear", "final_rate": 1e-5, "warmup_epochs": 5, "weight_decay": 3e-5}
    imagenet |= {"cutout": 0, "shift": 0, "drop_path": 0, "label_smoothing": 0.1}
    assert make_job(None, {"preset": "paper"}).recipe.identity() == shared | cifar
    job = make_job(None, {"preset": "paper", "recipe": "imagenet"})
    assert (job.recipe.identity(), job.image_size) == (shared | imagenet, 224)


def test_keys_override_the_recipe():
    given = {"nasnet.layers": "4", "channels": "6", "reference.batch": "8", "epochs": "10"}
    recipe = make_job(None, {"preset": "paper", "recipe": "imagenet", **given}).recipe
    assert (recipe.layers, recipe.channels, recipe.batch, recipe.warmup_epochs) == (4, 6, 8, 2)


def test_an_architecture_is_picked_from_a_front(tmp_path):
    texts = [make_job(None, {"seed": seed}).architecture for seed in range(3)]
    front = tmp_path / "front.csv"
    pd.DataFrame({"architecture": texts, "score": [1, 2, 3]}).to_csv(front, index=False)
    assert make_job(None, {"architectures": front, "pick": 2}).architecture == texts[1]
    assert make_job(None, {"architectures": front, "pick": -1}).architecture == texts[2]
    for pick in (None, 0, 4, -4):
        with pytest.raises(InputError, match="pick=, from 1 to 3"):
            make_job(None, {"architectures": front, "pick": pick})


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("epoch=3", "Did you mean epochs?"),
        ("recipe=imagnet", "Did you mean imagenet?"),
        ("epochs=0", "epochs=0 is not valid"),
        ("warmup_epochs=3", "less than epochs"),
        ("spaces=nasnet,macro", "one name in spaces="),
        ("architecture=" + "9 " * 300, "neither a file nor an architecture"),
        ("jitter=0", "recipe=imagenet only"),
        ("batch=71", "there are 70 training images"),
        ("device=cuda:99", "CUDA devices"),
        ("recipe=imagenet data=digits", "streams an image folder"),
    ],
)
def test_bad_input_is_refused_before_any_work(word, message, folder, tmp_path, capsys):
    extra = [word] if word.startswith("architecture") else word.split()
    assert main(["train", *words(small(folder, out=tmp_path / "out")), *extra]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
@BOTH
def test_both_recipes_learn(recipe, folder, tmp_path):
    gentle = {"jitter": 0.1} if recipe == "imagenet" else {}
    run = train(**small(folder, recipe, epochs=12, rate=0.1, out=tmp_path, **gentle))
    assert run.top1 > 60  # chance is 14


@pytest.mark.slow
def test_the_result_is_the_last_epochs_and_not_the_best(finished, folder, tmp_path):
    saved = state(finished.out)
    saved["curve"][0]["top1"], saved["curve"][-1]["top1"] = 100.0, 40.0
    torch.save(saved, tmp_path / "checkpoint.pt")
    assert train(**small(folder, out=tmp_path)).top1 == 40
    summary = json.loads((tmp_path / "train.json").read_text())
    assert summary["top1_interval"] == pytest.approx([25.55, 56.43], abs=0.01)  # Wilson, 14 of 35
    assert "accuracy 40.00%" in (tmp_path / "report.html").read_text()
    assert list(pd.read_csv(tmp_path / "curve.csv").epoch) == [1, 2, 3]


def test_the_reports_command_repeats_the_run(finished, tmp_path):
    lines = (finished.out / "report.md").read_text().splitlines()
    command = shlex.split(next(line for line in lines if line.startswith("python -m harness")))
    assert main([*command[3:], "device=cpu", "export=false", f"out={tmp_path}"]) == 0
    assert_identical(finished.out, tmp_path)


LOAD = """
import sys, torch
sys.modules.update(harness=None, spaces=None, proxies=None)  # importing them now fails
program = torch.export.load(sys.argv[1])
assert not any("auxiliary" in key for key in program.state_dict)
images, model = torch.load("images.pt"), program.module()
torch.save([model(part).detach() for part in (images, images[:1])], "logits.pt")
"""


@pytest.mark.slow
def test_the_export_stands_alone_and_scores_as_reported(finished, folder, tmp_path):
    images, labels = held_out(folder)
    torch.save(images, tmp_path / "images.pt")
    done = python("-c", LOAD, str(finished.out / "model.pt2"), cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    logits, single = torch.load(tmp_path / "logits.pt")
    assert_scores(logits, labels, finished.curve.iloc[-1])
    torch.testing.assert_close(single, logits[:1], rtol=1e-4, atol=1e-4)
    assert any("auxiliary" in key for key in state(finished.out)["network"])


def die_while_saving_the_second_epoch(settings):
    def save(state, file, whole=torch.save):
        if len(state["curve"]) == 2:
            file.write(b"half a checkpoint")
            file.flush()
            os.kill(os.getpid(), signal.SIGKILL)
        whole(state, file)

    torch.save = save
    train(**settings)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs SIGKILL and fork")
def test_a_run_killed_while_saving_resumes_to_the_same_bits(finished, folder, tmp_path):
    # A fork saves importing torch again, but autograd refuses one where there is a GPU.
    context = multiprocessing.get_context("spawn" if torch.cuda.is_available() else "fork")
    settings = small(folder, out=tmp_path)
    child = context.Process(target=die_while_saving_the_second_epoch, args=[settings], daemon=True)
    child.start()
    child.join(timeout=600)
    assert child.exitcode == -signal.SIGKILL
    assert len(state(tmp_path)["curve"]) == 1
    train(**small(folder, out=tmp_path))
    assert_identical(tmp_path, finished.out)


@pytest.mark.slow
def test_a_streamed_run_resumes_to_the_same_bits_with_other_workers(folder, tmp_path, monkeypatch):
    stopped, whole = (small(folder, "imagenet", epochs=2, out=tmp_path / name) for name in "ab")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_in(2, patch)
        train(**stopped)
    assert_identical(train(**stopped, workers=1).out, train(**whole).out)


def test_an_interrupted_run_reports_that_it_is_unfinished(folder, tmp_path, monkeypatch):
    interrupt_in(2, monkeypatch)
    assert main(["train", *words(small(folder, out=tmp_path))]) == 130
    assert "Unfinished: stopped after epoch 1 of 3" in (tmp_path / "report.md").read_text()
    assert not (tmp_path / "weights.pt").exists()


def test_divergence_is_a_failure_and_saves_no_network(folder, tmp_path, capsys):
    assert main(["train", *words(small(folder, rate=1e30, clip=None, out=tmp_path))]) == 1
    assert "diverged" in capsys.readouterr().err
    assert not (tmp_path / "weights.pt").exists()


@pytest.mark.parametrize(
    ("damage", "changes", "message"),
    [
        (None, {"epochs": 4}, "has epochs=3, and this run has 4"),
        (None, {"seed": 1}, "has seed=0"),
        (lambda path: torch.save({"format": 3}, path), {}, "has format 3"),
        (lambda path: torch.save({"model": 1}, path), {}, "not a checkpoint"),
        (lambda path: torch.save(nn.ReLU(), path), {}, "not a checkpoint"),
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), {}, "damaged"),
        (
            lambda path: path.rename(path.with_name("weights.pt")),
            {},
            "weights.pt was not written by this command",
        ),
    ],
)
def test_a_foreign_checkpoint_is_left_alone(damage, changes, message, finished, folder, tmp_path):
    path = Path(shutil.copy(finished.out / "checkpoint.pt", tmp_path))
    if damage:
        damage(path)
    before = {file: file.read_bytes() for file in tmp_path.glob("*.pt")}
    with pytest.raises(InputError, match=message):
        train(**small(folder, out=tmp_path, **changes))
    assert {file: file.read_bytes() for file in tmp_path.glob("*.pt")} == before


def test_an_edited_space_does_not_inherit_the_old_result(folder, tmp_path):
    def widths(factor):
        class Scaled(Widths):
            def build(self, genome, blueprint):
                return super().build(factor * genome, blueprint)

        return Scaled

    keys = {"data": str(folder), "epochs": 1, "batch": 16, "export": False, "out": tmp_path}
    first = train(spaces=widths(1), **keys)
    assert train(spaces=widths(1), **keys).curve.equals(first.curve)
    with pytest.raises(InputError, match="another network"):
        train(spaces=widths(2), **keys)


def test_given_weights_are_kept_only_when_asked(folder, tmp_path):
    torch.manual_seed(1)
    given = nn.Sequential(nn.Flatten(), nn.Linear(3 * 12 * 12, CLASSES))
    keys = {"data": str(folder), "spaces": {"mine": given}, "epochs": 1, "batch": 16, "rate": 1e-9}

    def is_kept(out, **more):
        train(**keys, **more, export=False, out=tmp_path / out)
        weights = torch.load(tmp_path / out / "weights.pt").values()
        return torch.allclose(next(iter(weights)), given[1].weight, atol=1e-6)

    assert not is_kept("fresh")
    assert is_kept("kept", trained_weights=True)
    with pytest.raises(InputError, match="started from other weights"):
        is_kept("kept")


def as_released(out, **epoch):
    """Turn a checkpoint into one of format 1, with other facts for its first epoch."""
    saved = state(out) | {"format": 1}
    saved["curve"][0] |= epoch
    torch.save(saved, out / "checkpoint.pt")


@pytest.mark.parametrize("release", ["0640661", "800d764"])
def test_a_released_checkpoint_resumes_unless_it_is_from_a_gpu(release, tmp_path):
    out = shutil.copytree(RELEASED / release / "network", tmp_path / "network")
    keys = {"layers": 3, "channels": 4, "epochs": 1, "images": 256, "valid_images": 256}
    keys |= {"export": False, "out": out}
    assert train(**keys).top1 == 9.765625
    as_released(out, hardware="2 ranks, each NVIDIA H200", software="")
    with pytest.raises(InputError, match="padded average pools"):
        train(**keys)


class Pooled(Widths):
    """Its pool is a function, with a padding of the genome less one."""

    def build(self, genome, blueprint):
        network = nn.Sequential(nn.Conv2d(3, CLASSES, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten())
        network[0].register_forward_hook(
            lambda _, __, maps: nn.functional.avg_pool2d(maps, 3, 1, genome - 1)
        )
        return network


def test_the_pooling_fault_is_corrected_and_refused_only_where_it_applies(folder, tmp_path):
    def trained(padding):
        keys = {"data": str(folder), "spaces": Pooled, "epochs": 1, "batch": 16, "export": False}
        return train(**keys, architecture=f"w{padding + 1}", out=tmp_path / str(padding))

    for padding in (0, 1):
        with faulty_pooling():
            as_released(trained(padding).out, hardware="NVIDIA H200", software="torch 2.13.0")
            assert not is_faulty(CPU)
    assert len(trained(0).curve) == 1
    before = (tmp_path / "1/checkpoint.pt").read_bytes()
    with pytest.raises(InputError, match="padded average pools"):
        trained(1)
    assert (tmp_path / "1/checkpoint.pt").read_bytes() == before
    as_released(tmp_path / "1", software="torch 2.13.0, NumPy 2.3.1, pooling checked")
    assert len(trained(1).curve) == 1


@pytest.mark.parametrize(
    ("old", "new"), [("", ""), ("ReLU", "Sigmoid"), ("(8, width)", "(8, width, bias=False)")]
)
def test_a_released_checkpoint_of_a_users_network_has_to_fit_it(old, new, tmp_path, monkeypatch):
    release = RELEASED / "800d764"
    out = shutil.copytree(release / "regression", tmp_path / "regression")
    (tmp_path / "family.py").write_text((release / "family.py").read_text().replace(old, new))
    monkeypatch.syspath_prepend(tmp_path)
    keys = {"data": release / "signals.npz", "architectures": release / "one.txt", "epochs": 2}
    try:
        with pytest.raises(InputError, match="another network") if old else nullcontext():
            run = train(spaces="family:network", **keys, export=False, out=out)
            assert run.r2 == json.loads((release / "regression/train.json").read_text())["r2"]
    finally:
        sys.modules.pop("family", None)


@pytest.mark.slow
@BOTH
def test_data_may_move_but_not_change(recipe, folder, tmp_path):
    out, moved = tmp_path / "out", shutil.copytree(folder, tmp_path / "moved")
    first = train(**small(folder, recipe, epochs=1, out=out))
    assert train(**small(moved, recipe, epochs=1, out=out)).curve.equals(first.curve)
    shutil.copy(moved / "train/0/0.png", moved / "train/0/1.png")
    with pytest.raises(InputError, match="other images"):
        train(**small(moved, recipe, epochs=1, out=out))


@BOTH
def test_unknown_images_are_mirrored_only_when_asked(recipe, folder, tmp_path):
    def loss(out, **keys):
        settings = small(folder, recipe, epochs=1, images=16, out=tmp_path / out, **keys)
        return train(**settings).curve.train_loss[0]

    assert loss("plain", flip=False) == loss("default") != loss("mirrored", mirror=True)
    with pytest.raises(InputError, match="mirror="):
        loss("mirrored")


def test_two_runs_do_not_share_a_folder(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(folders, "LOCK_SECONDS", 0)
    with (
        folders.Folder(tmp_path, "train").claimed(Definition()),
        pytest.raises(InputError, match="another command"),
    ):
        train(**small(folder, out=tmp_path))


def test_a_streamed_image_depends_on_its_seed_epoch_and_index_alone(folder):
    def read(indices, epoch=0, seed=0):
        source = Streamed(folder, 16, make_job(None, {"seed": seed}).settings, 0, CPU)
        ((images, _),) = source.train([torch.tensor(indices)], epoch)
        return images

    image = read([40])[0]
    assert torch.equal(read(range(50))[40], image)
    assert not torch.equal(read([40], epoch=1)[0], image)
    assert not torch.equal(read([40], seed=1)[0], image)


def test_a_broken_image_is_named_without_a_traceback(folder, tmp_path):
    broken = shutil.copytree(folder, tmp_path / "broken")
    (broken / "test/3/1.png").write_text("not an image")
    with pytest.raises(InputError, match=r"^\S*1\.png is not a readable image"):
        train(**small(broken, "imagenet", workers=1, out=tmp_path / "out"))


@pytest.mark.slow
def test_two_ranks_train_one_network_and_test_each_image_once(finished, folder, tmp_path):
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    launch += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    done = python(*launch, "-m", "harness", "train", *words(small(folder, out=tmp_path)))
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Top-1") == 1
    saved = state(tmp_path)
    assert saved["curve"][-1]["hardware"].startswith("2 ranks")
    assert saved["network"]["stem.1.num_batches_tracked"] == 3 * (70 // 16)  # a global batch
    model = torch.export.load(finished.out / "model.pt2").module()
    weights = torch.load(tmp_path / "weights.pt", weights_only=True)
    model.load_state_dict(model.state_dict() | {f"network.{k}": v for k, v in weights.items()})
    images, labels = held_out(folder)
    assert_scores(model(images).detach(), labels, saved["curve"][-1])


@BOTH
@pytest.mark.gpu
def test_mixed_precision_learns_in_a_cuda_graph_across_a_resume(
    recipe, folder, tmp_path, monkeypatch
):
    gentle = {"jitter": 0.1, "workers": 2} if recipe == "imagenet" else {}
    settings = small(folder, recipe, device="cuda", epochs=20, rate=0.1, out=tmp_path, **gentle)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_in(4, patch)
        train(**settings)
    before, kinds, replays = state(tmp_path)["curve"], set(), []
    replay = torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda g: replays.append(replay(g)))

    def note(module, _, output):
        if isinstance(module, nn.Linear) and output.is_cuda:
            kinds.add(output.dtype)

    with nn.modules.module.register_module_forward_hook(note):
        run = train(**settings)
    assert kinds == {torch.bfloat16}
    assert replays
    assert state(tmp_path)["curve"][:3] == before
    assert run.top1 > 60


@pytest.mark.gpu
def test_an_export_from_cuda_runs_on_the_cpu(folder, tmp_path):
    run = train(**small(folder, device="cuda", precision="float32", export=True, out=tmp_path))
    images, labels = held_out(folder)
    logits = torch.export.load(tmp_path / "model.pt2").module()(images).detach()
    loss = float(nn.functional.cross_entropy(logits, labels))
    assert loss == pytest.approx(run.curve.test_loss.iloc[-1], rel=0.02)


def test_copies_of_an_image_count_once_and_independent_images_in_full():
    sources, rng = np.arange(6000) % 400, np.random.default_rng(0)
    assert independent_images((rng.random(400) < 0.7)[sources], sources) == 400
    assert independent_images(rng.random(6000) < 0.7, sources) > 5000


@pytest.mark.parametrize(("rows", "freedom"), [(200, 1000), (40, 5)])
def test_the_interval_of_r_squared_covers_with_normal_and_heavy_tailed_errors(rows, freedom):
    rng, covered = np.random.default_rng(0), 0
    for _ in range(1000):
        outputs = rng.normal(size=(rows, 2))
        errors = rng.standard_t(freedom, size=(rows, 2)) * (1 - 2 / freedom) ** 0.5
        low, high = r2_interval(outputs, outputs + errors * [0.5, 1])
        covered += low < 100 * (0.8 + 0.5) / 2 < high
    assert 930 < covered < 975


def test_the_interval_on_digits_allows_for_test_images_of_one_digit(tmp_path):
    run = train(spaces=Widths, architectures="w50", epochs=2, export=False, out=tmp_path)
    low, high = json.loads((tmp_path / "train.json").read_text())["top1_interval"]
    independent = 2 * 1.96 * (run.top1 * (100 - run.top1) / run.test_images) ** 0.5
    assert 1.15 * independent < high - low < (8192 / 540) ** 0.5 * independent
