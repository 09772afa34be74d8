"""Labels at each position, several labels, several inputs, and the user's loss and metric."""

import math
import pickle
import sys
from copy import deepcopy
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import average_precision_score
from torch import nn
from torch.nn import functional

import harness
from examples import tokens
from harness import InputError, Unsupported, registry, testing
from harness.analyse.truth import spread
from harness.data.catalogue import load_dataset
from harness.data.in_memory import as_file
from harness.evaluate.workers.networks import place, redrawn
from harness.plan.functions import own_functions
from proxies.reference import Reference
from proxies.rwe import RWE
from proxies.size import Params
from tests.studies import skip_figures, without_figures
from tests.test_docs import examples

RNG = np.random.default_rng(0)
SIZE = 8
"""Of the vocabulary and of a row alike, so that no shape gives the axis of the classes away."""
RANDOM = RNG.integers(SIZE, size=(120, SIZE))
COUNTING = (RANDOM[:, :1] + np.arange(SIZE)) % SIZE
ATTENDED = (np.arange(SIZE) < RNG.integers(3, 2 * SIZE, size=(120, 1))).astype(int)
PADDED = {"input_ids": COUNTING * ATTENDED, "attention_mask": ATTENDED}
IMAGES = RNG.normal(size=(60, 1, 6, 6)).astype("f")
MASKS = np.digitize(IMAGES[:, 0], [-1, -0.4, 0, 0.4, 1])
TABLE = RNG.normal(size=(120, 4)).astype("f")
SHORT = {"optimizer": "adamw", "rate": 0.05, "epochs": 3, "batch": 16}
ZERO_COST = [name for name in registry.proxies().families["zero-cost"] if name != "az_nas"]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch, no_gc):
    monkeypatch.setenv("HARNESS_DATA", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    skip_figures(monkeypatch)
    torch.manual_seed(0)


def dataset_of(data, loss=None, metric=None):
    return load_dataset(as_file(data), functions=own_functions(loss, metric))


def task_of(data, **functions):
    return dataset_of(data, **functions).on(torch.device("cpu"))


class Bigrams(nn.Module):
    def __init__(self, vocabulary=SIZE, width=6, is_tied=False, looks_ahead=False):
        super().__init__()
        self.table, self.looks_ahead = nn.Embedding(vocabulary, width), looks_ahead
        self.hidden, self.head = nn.Linear(width, width), nn.Linear(width, vocabulary)
        if is_tied:
            self.head.weight = self.table.weight

    def forward(self, input_ids, attention_mask=None):
        features = self.table(input_ids)
        if self.looks_ahead:
            features = features + 0.01 * features.mean(1, keepdim=True)
        return self.head(features + self.hidden(features).relu())


class UNet(nn.Module):
    def __init__(self, classes, end=lambda logits: logits):
        super().__init__()
        self.first, self.end = nn.Sequential(nn.Conv2d(1, 4, 1), nn.ReLU()), end
        self.down = nn.Sequential(nn.Conv2d(4, 4, 2, 2), nn.BatchNorm2d(4), nn.ReLU())
        self.up, self.head = nn.ConvTranspose2d(4, 2, 2, 2), nn.Conv2d(6, classes, 1)

    def forward(self, images):
        fine = self.first(images)
        return self.end(self.head(torch.cat([fine, self.up(self.down(fine))], dim=1)))


@pytest.mark.parametrize(
    "y", [RANDOM, np.pad(RANDOM[:, 1:], ((0, 0), (0, 1)), constant_values=-100)]
)
def test_labels_are_shifted_once_whoever_does_it(y):
    data = task_of((RANDOM, y))
    for each in (data, data.as_given()):
        ids, logits = each.train.images(slice(None)), torch.randn(len(each.train), SIZE, SIZE)
        expected = functional.cross_entropy(logits[:, :-1].flatten(0, 1), ids[:, 1:].flatten())
        assert each.loss(logits, each.train.labels) == pytest.approx(expected)
    # Random tokens can't be predicted, though they could be copied.
    for proxy in ("rwe", registry.proxies().load("low-fidelity")(**SHORT)):
        assert harness.score(Bigrams(), proxy, data=(RANDOM, y)) < 25


def test_the_tokens_are_found_under_any_name():
    x = {"a_mask": ATTENDED, "places": np.tile(9 * np.arange(SIZE), (120, 1)), "words": RANDOM}
    assert "the next token" in dataset_of((x, RANDOM)).description


def test_the_users_function_gets_its_data_as_it_gave_it():
    def own(network, data):
        inputs = data.train.images(slice(None))
        repeats = data.train.labels[:, 1:] == inputs["input_ids"][:, 1:]
        assert torch.equal(repeats, inputs["attention_mask"][:, 1:] == 1)
        return data.loss(network(**inputs), data.train.labels)

    data = task_of((PADDED, PADDED["input_ids"]))
    network = Bigrams()
    expected = data.loss(network(data.train.pixels[:, :SIZE]), data.train.labels)
    assert harness.score(network, own, data=(PADDED, PADDED["input_ids"])) == expected


@pytest.mark.parametrize("proxy", ["rwe", "low-fidelity", "snip"])
def test_a_network_that_sees_its_next_tokens_is_declined(proxy):
    for data in ((RANDOM, RANDOM), (RANDOM[:, :-1], RANDOM[:, 1:])):
        with pytest.raises(Unsupported, match="sees later tokens"):
            harness.score(Bigrams(looks_ahead=True), proxy, data=data)


def test_means_are_over_the_labelled_positions_of_all_the_rows():
    data = task_of((PADDED, PADDED["input_ids"]))
    labels, logits = data.valid.labels, torch.randn(len(data.valid), SIZE, SIZE)
    known = labels != -100
    assert torch.equal(known[:, :-1], data.valid.pixels[:, SIZE + 1 :] == 1)
    batches = list(zip(logits.split(3), labels.split(3), strict=True))
    hits = (logits.argmax(2) == labels)[known]
    assert data.judge(batches) == pytest.approx(100 * hits.double().mean())
    loss = functional.cross_entropy(logits[known], labels[known])
    assert data.judge(batches, by_loss=True) == pytest.approx(-loss)


def test_a_step_in_pieces_is_the_step_of_the_whole_batch(monkeypatch):
    data, start = task_of((PADDED, PADDED["input_ids"])), Bigrams()

    def trained():
        torch.manual_seed(0)
        network, sizes = place(deepcopy(start), data), set()
        network.head.register_forward_hook(lambda _, __, logits: sizes.add(len(logits)))
        score = Reference(epochs=2, batch=16).evaluate(lambda **_: network, data, 0)
        return max(sizes), score.value, score.extras, network.head.weight

    whole = trained()
    monkeypatch.setattr("harness.data.tasks.OUTPUTS_IN_A_PASS", 3 * SIZE**2)
    pieces = trained()
    assert (whole[0], pieces[0]) == (20, 3)
    torch.testing.assert_close(pieces[1:], whole[1:])


def test_no_proxy_holds_more_logits_than_the_limit(monkeypatch):
    network, sizes = Bigrams(500), set()
    whole = harness.score(network, ["jacov", "nwot"], data=(COUNTING, COUNTING))
    monkeypatch.setattr("harness.data.tasks.OUTPUTS_IN_A_PASS", 3 * SIZE * 500)
    network.head.register_forward_hook(lambda _, __, logits: sizes.add(len(logits)))
    proxies = ["zero-cost", "rwe", "low-fidelity"]
    scores = harness.score([network, network], proxies, data=(COUNTING, COUNTING))
    assert list(scores.attrs["reasons"]) == ["epe_nas"]
    assert max(sizes) == 3
    assert scores[whole.columns][:1].to_numpy() == pytest.approx(whole.to_numpy(), rel=1e-3)
    assert scores.rwe[0] == 100


def test_rwe_learns_the_rare_tokens_as_one_class_that_it_never_predicts(monkeypatch):
    monkeypatch.setattr("proxies.shared.positions.MAX_CLASSES", SIZE - 2)
    score = partial(harness.score, Bigrams(width=16), "rwe", data=(COUNTING, COUNTING))
    # A quarter of the tokens share one class, and so are even guesses.
    assert score(metric="loss") == pytest.approx(-math.log(2) / 4, abs=0.05)
    assert 80 < score() < 95


def test_rwe_finds_the_classes_axis_when_they_are_one_more_than_the_positions():
    network, data = Bigrams(SIZE + 1, width=16), task_of((COUNTING, COUNTING))
    network.register_forward_hook(lambda _, __, logits: logits.mT)
    assert RWE().evaluate(lambda: network, data, 0).value == 100


@pytest.mark.parametrize("is_tied", [False, True])
def test_the_count_without_embeddings_leaves_out_the_table_and_the_head(is_tied):
    score = Params().evaluate(lambda: Bigrams(is_tied=is_tied), task_of((RANDOM, RANDOM)), 0)
    assert score.extras == {"non_embedding": 42}
    assert score.value == 42 + SIZE + 6 * SIZE * (1 if is_tied else 2)


@pytest.mark.slow
def test_hugging_face_models_work_unchanged():
    hf = pytest.importorskip("transformers")
    sizes = {"vocab_size": SIZE + 1, "hidden_size": 4, "num_hidden_layers": 1}
    sizes |= {"num_attention_heads": 2, "bos_token_id": 0, "eos_token_id": 0}
    gpt = hf.GPT2LMHeadModel(hf.GPT2Config(**sizes)).eval()
    bert = hf.BertForMaskedLM(hf.BertConfig(intermediate_size=8, **sizes)).eval()
    hidden = (RANDOM < 2) & (ATTENDED == 1)
    masked = PADDED | {"input_ids": np.where(hidden, SIZE, PADDED["input_ids"])}
    for model, x, known in ((gpt, PADDED, ATTENDED), (bert, masked, hidden)):
        arrays = x | {"labels": np.where(known, COUNTING, -100)}
        rows = [dict(zip(arrays, row, strict=True)) for row in zip(*arrays.values(), strict=True)]
        data = task_of(rows)
        given = data.as_given().train
        theirs = model(**given.images(slice(16)), labels=given.labels[:16]).loss
        logits = place(deepcopy(model), data)(data.train.images(slice(16)))
        torch.testing.assert_close(data.loss(logits, data.train.labels[:16]), theirs)
        scores = harness.score(model, [*ZERO_COST, "rwe", "low-fidelity"], data=arrays, epochs=1)
        assert list(scores.attrs["reasons"]) == ["epe_nas"]
    exec("\n".join(examples("tasks.md", "python")), {})
    fresh = redrawn(deepcopy(gpt))
    assert fresh.lm_head.weight is fresh.transformer.wte.weight
    assert not torch.equal(fresh.lm_head.weight, gpt.lm_head.weight)
    assert fresh.transformer.wpe.weight.detach().std() == pytest.approx(0.02, rel=0.1)


def test_a_unet_is_scored_by_every_proxy_that_has_a_meaning():
    data = task_of((IMAGES, MASKS))
    logits, labels = torch.randn(10, 6, 6, 6), data.train.labels[:10]
    assert data.loss(logits, labels) == functional.cross_entropy(logits, labels)
    assert not data.augmentable
    proxies = [*ZERO_COST, "rwe", "low-fidelity"]
    scores = harness.score(UNet(6), proxies, data=(IMAGES, MASKS), **{"low-fidelity": SHORT})
    assert list(scores.attrs["reasons"]) == ["epe_nas"]
    assert scores.rwe[0] > 60
    with pytest.raises(Unsupported, match="6 for each of 6x6 positions"):
        harness.score(UNet(5), "snip", data=(IMAGES, MASKS))
    with pytest.raises(InputError, match="one class for a whole image"):
        harness.run(data=(IMAGES, MASKS), proxies="params", truth="none")


@pytest.mark.parametrize(
    ("y", "classes", "end"), [(IMAGES > 0, 1, torch.sigmoid), (MASKS, 6, nn.Softmax(1))]
)
def test_a_last_sigmoid_or_softmax_changes_no_score(y, classes, end):
    network, proxies = UNet(classes), ["snip", "synflow", "rwe", "low-fidelity"]
    score = partial(harness.score, network, proxies, data=(IMAGES, y), metric="loss")
    plain, network.end = score(), end
    assert score().to_numpy() == pytest.approx(plain.to_numpy(), rel=1e-3)


def test_several_labels_have_binary_cross_entropy_and_mean_average_precision():
    y = np.where(RNG.random((120, 3)) < 0.1, -100, TABLE[:, :3] > 0.5)
    data = task_of((TABLE, y))
    logits, labels = torch.randn(len(data.train), 3), data.train.labels
    known = labels != -100
    expected = functional.binary_cross_entropy_with_logits(logits[known], labels[known])
    assert data.loss(logits, labels) == pytest.approx(expected)
    each = [
        average_precision_score(a[k], b[k])
        for a, b, k in zip(labels.T, logits.T, known.T, strict=True)
    ]
    assert data.metric(logits, labels) == pytest.approx(100 * np.mean(each))
    network, settings = nn.Sequential(nn.Linear(4, 3)), {"low-fidelity": SHORT | {"epochs": 10}}
    scores = harness.score(network, ["rwe", "low-fidelity"], data=(TABLE, y), **settings)
    assert (scores > 90).all(axis=None)


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(SIZE, 2), nn.Linear(2 + 4, 2)

    def forward(self, *, ids, amounts, is_known):
        assert (ids.dtype, is_known.dtype, is_known.dim()) == (torch.int64, torch.bool, 1)
        return self.head(torch.cat([self.table(ids).mean(1) * is_known[:, None], amounts], 1))


def test_inputs_of_several_types_arrive_as_keywords(monkeypatch):
    monkeypatch.setattr("harness.commands.train.report.write_report", without_figures)
    x = {"ids": RANDOM, "amounts": 1000 * TABLE + 5000, "is_known": TABLE[:, 1] > 0}
    y = TABLE[:, 0] > 0
    assert as_file((x, y)) == as_file((dict(reversed(x.items())), y))
    inputs = task_of((x, y)).as_given().train.images(slice(None))
    assert all(row in RANDOM.tolist() for row in inputs["ids"].tolist())
    assert inputs["amounts"].std(0, correction=0) == pytest.approx([1] * 4, abs=1e-3)
    scores = harness.score(Mixed(), ["rwe", "snip", "zen"], data=(x, y))
    assert scores.rwe[0] > 80
    assert "all floats or all whole numbers" in scores.attrs["reasons"]["zen"][0]
    with pytest.raises(Unsupported, match="can't take the keywords ids, amounts and is_known"):
        harness.score(Bigrams(), "snip", data=(x, y))
    run = harness.train(spaces={"m": Mixed}, data=(x, y, x, y), metric=error_rate, **SHORT)
    model = torch.export.load(run.out / "model.pt2").module()
    logits = model({name: torch.tensor(x[name]) for name in ("ids", "amounts", "is_known")})
    assert run.metric == pytest.approx(-error_rate(logits, torch.tensor(y)))
    assert run.metric > -0.2


def error_rate(outputs, labels):
    return float((outputs.argmax(1) != labels).float().mean())


def shifting_loss(logits, labels):
    return functional.cross_entropy(logits[:, :-1].transpose(1, 2), labels[:, 1:])


def dice(logits, masks):
    found = logits[:, 0] > 0
    return 2 * (found & (masks == 1)).sum() / (found.sum() + masks.sum())


@pytest.mark.parametrize(
    ("data", "metric", "name"),
    [
        ((TABLE, TABLE[:, 0] > 0), error_rate, "negative test error_rate"),
        ((IMAGES, MASKS), error_rate, "negative test error_rate"),
        ((IMAGES, IMAGES > 0), dice, "test dice"),
        ((TABLE, TABLE[:, 0]), nn.L1Loss(), "negative test L1Loss"),
        ((RANDOM, RANDOM), shifting_loss, "negative test shifting_loss"),
    ],
)
def test_a_metrics_direction_is_found_by_trying_it(data, metric, name):
    assert dataset_of(data, metric=metric).metric_name == name


def test_a_metric_that_cant_be_tried_has_to_declare_its_direction():
    def spread(outputs, labels):
        return outputs[:, 5].std()

    with pytest.raises(InputError, match=r"IndexError.* lower_is_better"):
        dataset_of((TABLE, TABLE[:, 0]), metric=spread)
    spread.lower_is_better = True
    assert dataset_of((TABLE, TABLE[:, 0]), metric=spread).metric_name == "negative test spread"


def test_a_loss_that_shifts_the_labels_itself_is_never_a_second_shift():
    score = partial(harness.score, Bigrams(), ["snip", "rwe"], metric="loss")
    ours, own = score(data=(RANDOM, RANDOM)), score(data=(RANDOM, RANDOM), loss=shifting_loss)
    assert own.to_numpy() == pytest.approx(ours.to_numpy())
    with pytest.raises(InputError, match="shifts it again"):
        score(data=(RANDOM[:, :-1], RANDOM[:, 1:]), loss=shifting_loss)


def test_the_users_functions_see_targets_in_their_own_units():
    y = 100 * TABLE[:, 0] + 500
    mean = {"metric": lambda outputs, labels: labels.mean()}
    for functions in (mean, mean | {"loss": functional.l1_loss}):
        data = task_of((TABLE, y), **functions)
        assert data.metric(data.train.labels, data.train.labels) == pytest.approx(500, abs=40)
    assert data.loss(0 * data.train.labels, data.train.labels) == pytest.approx(500, abs=40)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"loss": nn.L1Loss}, r"instance, as in L1Loss\(\)"),
        ({"loss": lambda outputs: outputs}, r"\(outputs, labels\)"),
        ({"metric": "f1"}, "module:function, or loss"),
        ({"loss": "__main__:own"}, "was given in Python"),
    ],
)
def test_a_bad_function_gets_one_clear_error(keys, cause):
    with pytest.raises(InputError, match=cause):
        harness.score(Bigrams(), "snip", data=(RANDOM, RANDOM), **keys)


def test_a_worker_gets_the_loss_as_the_script_left_it_and_keys_follow_it(monkeypatch):
    Path("own_loss.py").write_text(
        "from torch.nn.functional import cross_entropy\nWEIGHT = 1\n"
        "def loss(outputs, labels):\n    return WEIGHT * cross_entropy(outputs, labels)\n"
    )
    monkeypatch.syspath_prepend(Path.cwd())
    dataset = partial(dataset_of, (TABLE, TABLE[:, 0] > 0), loss="own_loss:loss")
    first = dataset()
    sys.modules["own_loss"].WEIGHT = 3
    second = dataset()
    assert first.fingerprint != second.fingerprint == dataset().fingerprint
    del sys.modules["own_loss"]
    Path("own_loss.py").unlink()
    sent = pickle.loads(pickle.dumps(second)).on(torch.device("cpu"))
    assert sent.loss(torch.zeros(4, 2), sent.train.labels[:4]) == pytest.approx(3 * math.log(2))


@pytest.mark.slow
def test_the_study_of_language_models(pool):
    keys = {"architectures": 4, "proxies": "rwe,low-fidelity,synflow", "rwe": {"head": "ridge"}}
    result = tokens.study(data=tokens.text(120), **keys)
    assert (result.scores.status == "ok").all()
    assert result.scores.truth.between(-math.log(tokens.VOCABULARY), -2).all()
    assert "negative test loss" in " ".join(result.verdict)
    sizes = result.scores.pivot(index="architecture", columns="proxy", values="score")
    widths = sizes.index.str.extract(r"width=(\d+)", expand=False).astype(int)
    assert (sizes.params - sizes.non_embedding == widths * (128 + 32)).all()


def test_the_count_without_embeddings_is_a_baseline_in_a_table_of_scores():
    layers = RNG.uniform(1, 9, size=40)
    columns = {"params": layers + RNG.uniform(0, 20, size=40), "non-embedding params": layers}
    table = pd.DataFrame(columns | {"mine": layers + RNG.normal(size=40), "accuracy": 50 + layers})
    assert harness.correlate(table).fidelity.set_index("proxy").baseline["mine"] == "non_embedding"


class TestASpaceOfLanguageModels(testing.SpaceContract):
    space = registry.spaces().checked(
        lambda trial: Bigrams(width=trial.suggest_int("width", 2, 9))
    )()
    data = PADDED, PADDED["input_ids"]

    @pytest.mark.parametrize("name", ["rwe", "low-fidelity"])
    def test_every_proxy_runs(self, name):
        super().test_every_proxy_runs(name)


def test_a_loss_no_better_than_the_labels_frequencies_is_near_chance():
    y = np.tile([0, 0, 0, 1], (400, 1))
    x = np.random.default_rng(0).integers(2, 9, size=y.shape)
    dataset = load_dataset(as_file((x, y, x, y)), functions=own_functions(None, "loss"))
    assert dataset.chance() == pytest.approx(0.75 * np.log(0.75) + 0.25 * np.log(0.25), abs=1e-4)
    assert spread(np.array([-0.55]), dataset.chance())["near_chance"]
    assert not spread(np.array([-0.4]), dataset.chance())["near_chance"]
