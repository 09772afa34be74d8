"""Each task's inputs, loss and metric, as the `Data` that proxies are given."""

import inspect
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from harness.contracts import IGNORED, Blueprint, Data, Split, Unsupported
from harness.data.parts import Keyword, NextToken, Scale
from harness.support.text import listed

OUTPUTS_IN_A_PASS = 2**24
"""A training step holds about four tensors of this many floats."""
OUTPUTS_IN_A_CALL = 2**26
"""Of the user's metric, which may not be a mean, and so gets as many rows as possible."""
LEAK = 1e-5
"""As a share of the logits. Rounding moves a causal network's by a tenth of that at most."""
LEAST_PROBABILITY = 1e-7

Batch = tuple[Tensor, Tensor]
Function = Callable[[Tensor, Tensor], Any]


class TokenSplit(Split):
    """Token ids, which are never normalised."""

    def images(self, index: slice | Tensor) -> Tensor:
        return self.pixels[index].clone()


@dataclass(frozen=True)
class KeywordSplit(Split):
    """Gives its inputs as a dictionary."""

    keywords: tuple[Keyword, ...]

    def images(self, index: slice | Tensor) -> Any:
        are_ids = self.pixels.dtype == torch.int64
        rows = self.pixels[index].clone() if are_ids else super().images(index)
        return unpacked(self.keywords, rows)


def unpacked(keywords: tuple[Keyword, ...], rows: Tensor) -> dict[str, Tensor]:
    """Each input, from the tensor that holds them all."""
    if len(keywords) == 1:
        return {keywords[0].name: rows.contiguous()}
    parts = rows.split([math.prod(each.shape) for each in keywords], dim=-1)
    inputs = {}
    for each, part in zip(keywords, parts, strict=True):
        part = part.contiguous().view(rows.shape[:-1] + each.shape)
        inputs[each.name] = part.to(getattr(torch, each.dtype)) if each.is_discrete else part
    return inputs


def _by_keyword(keywords: tuple[Keyword, ...], _: nn.Module, args: Any, kwargs: Any) -> Any:
    if not args:
        return None
    (given,) = args
    return (), {**(given if isinstance(given, Mapping) else unpacked(keywords, given)), **kwargs}


def _decline(reason: str, *_: object) -> None:
    raise Unsupported(reason)


def _undo_sigmoid(network: nn.Module, args: Any, output: Any) -> Any:
    undo = partial(torch.logit, eps=LEAST_PROBABILITY)
    return undo(output) if isinstance(output, Tensor) else tuple(map(undo, output))


@dataclass(frozen=True)
class Task(Data):
    """One class for each row, and what all tasks share."""

    keywords: tuple[Keyword, ...] = ()
    own_loss: Function | None = None
    own_metric: Function | None = None
    is_judged_by_loss: bool = False
    next_token: NextToken | None = None
    target_scale: Scale | None = None

    def loss(self, outputs: Tensor, labels: Tensor, smoothing: float = 0) -> Tensor:
        if self.own_loss is None:
            return self._loss(outputs, labels, smoothing)
        loss: Tensor = self.own_loss(*self._for_the_user(outputs, labels)).mean()
        return loss

    @torch.no_grad()
    def metric(self, outputs: Tensor, labels: Tensor) -> float:
        if self.is_judged_by_loss:
            return -float(self.loss(outputs, labels))
        if self.own_metric is None:
            return self._metric(outputs, labels)
        return float(self.own_metric(*self._for_the_user(outputs, labels)))

    def _loss(self, outputs: Tensor, labels: Tensor, smoothing: float) -> Tensor:
        return super().loss(outputs, labels, smoothing)

    def _metric(self, outputs: Tensor, labels: Tensor) -> float:
        return super().metric(outputs, labels)

    def _for_the_user(self, outputs: Tensor, labels: Tensor) -> Batch:
        return outputs, labels

    def perfect(self, labels: Tensor) -> Iterator[Tensor]:
        """Outputs that predict the labels, in each form that networks give them."""
        logits = 4.0 * functional.one_hot(labels.clamp(min=0), self.classes)
        if self.classes == 2:
            logits = torch.stack([0 * logits[..., 0], logits[..., 1] - logits[..., 0]], -1)
        forms = [logits, logits.movedim(-1, 1).contiguous()]
        yield from forms if self._has_classes_last(labels) else forms[::-1]
        if self.classes == 2:
            yield from (logits[..., 1].unsqueeze(1), logits[..., 1])

    def wrong(self, labels: Tensor) -> Tensor:
        """Labels that are unlike these."""
        return (labels + 1) % self.classes

    def _has_classes_last(self, labels: Tensor) -> bool:
        """The custom for such inputs: torch's for images and signals, and last for sequences."""
        return bool(self.vocabulary) or self.shape[:1] == labels.shape[1:]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.keywords[0].shape if self.keywords else super().shape

    def blueprint(self, layers: int, channels: int) -> Blueprint:
        inputs = {each.name: each.shape for each in self.keywords}
        return replace(super().blueprint(layers, channels), inputs=inputs)

    def adapt(self, network: nn.Module) -> None:
        if len(self.keywords) > 1 or any(_takes(network, each.name) for each in self.keywords):
            hook: Any = partial(_by_keyword, self.keywords)
            try:
                inspect.signature(network.forward).bind(**{x.name: 0 for x in self.keywords})
            except TypeError as error:  # said at the first pass, since a size needs none
                names = listed(each.name for each in self.keywords)
                hook = partial(_decline, f"the network can't take the keywords {names}: {error}")
            network.register_forward_pre_hook(hook, with_kwargs=True)
        if self._may_be_binary() and self._ends_in_sigmoid(network):
            network.register_forward_hook(_undo_sigmoid)

    def _may_be_binary(self) -> bool:
        """Whether an output may be the logit of a yes or a no."""
        return False

    def _ends_in_sigmoid(self, network: nn.Module) -> bool:
        """Values can't tell, since an untrained network's logits may all be from 0 to 1."""
        modes = {module: module.training for module in network.modules()}
        try:
            device = next(network.parameters()).device
            with torch.enable_grad():
                step = network.eval()(self.train.images(slice(2)).contiguous().to(device)).grad_fn
        except Exception:  # a size needs no pass, and the proxies that make one say why it fails
            return False
        finally:
            for module, training in modes.items():
                module.training = training
        moves = ("View", "UnsafeView", "Squeeze", "Unsqueeze", "Select", "Permute", "Transpose")
        while step and step.name().startswith((*moves, "Upsample", "Clone")):
            step = step.next_functions[0][0]
        return bool(step) and step.name().startswith("Sigmoid")

    def as_given(self) -> Data:
        if not self.keywords:
            return self
        train, valid = (
            KeywordSplit(each.pixels, each.labels, each.mean, each.std, self.keywords)
            for each in (self.train, self.valid)
        )
        return replace(self, train=train, valid=valid)


def _takes(network: nn.Module, keyword: str) -> bool:
    """Whether one input can go by its name. Otherwise it goes by position."""
    parameters = inspect.signature(network.forward).parameters.values()
    return all(each.kind is each.VAR_KEYWORD for each in parameters) or any(
        each.name == keyword for each in parameters
    )


class _Columns(Task):
    """A task with one output for each column of its labels."""

    def class_axis(self, outputs: Tensor) -> None:
        return None

    def _for_the_user(self, outputs: Tensor, labels: Tensor) -> Batch:
        return outputs.reshape_as(labels) if outputs.numel() == labels.numel() else outputs, labels

    def _like(self, outputs: Tensor, labels: Tensor) -> Tensor:
        if outputs.numel() != labels.numel():
            raise self._misfit(outputs, "regression target" if self.regression else "label")
        return outputs.reshape(labels.shape)


class Regression(_Columns):
    """Squared error of the standardised targets, and the mean of their R²."""

    kind = "regression"

    def _loss(self, outputs: Tensor, labels: Tensor, smoothing: float) -> Tensor:
        return functional.mse_loss(self._like(outputs, labels), labels)

    def _metric(self, outputs: Tensor, labels: Tensor) -> float:
        labels = labels.double()
        error = (self._like(outputs, labels) - labels).square().mean(0)
        variance = labels.var(0, correction=0)
        if not variance.all():
            raise Unsupported(f"a target has one value in all {len(labels)} rows, so it has no R²")
        return 100 * float(1 - (error / variance).mean())

    def _for_the_user(self, outputs: Tensor, labels: Tensor) -> Batch:
        if self.own_loss or self.target_scale is None:  # the targets are in their own units
            return super()._for_the_user(outputs, labels)
        mean, std = map(labels.new_tensor, (self.target_scale.mean, self.target_scale.std))
        return self._like(outputs, labels) * std + mean, labels * std + mean

    def perfect(self, labels: Tensor) -> Iterator[Tensor]:
        yield labels.clone()

    def wrong(self, labels: Tensor) -> Tensor:
        return labels.roll(1, 0)


class MultiLabel(_Columns):
    """Binary cross-entropy, and the mean over the labels of their average precision."""

    kind = "multi-label"

    def _loss(self, outputs: Tensor, labels: Tensor, smoothing: float) -> Tensor:
        known = labels != IGNORED
        targets = labels * known * (1 - smoothing) + smoothing / 2
        logits = self._like(outputs, labels)
        total = functional.binary_cross_entropy_with_logits(logits, targets, known, reduction="sum")
        return total / known.sum().clamp(min=1)

    def _metric(self, outputs: Tensor, labels: Tensor) -> float:
        from sklearn.metrics import average_precision_score

        columns = (each.T.cpu().numpy() for each in (self._like(outputs, labels), labels))
        precisions = [
            average_precision_score(truth[truth != IGNORED], scores[truth != IGNORED])
            for scores, truth in zip(*columns, strict=True)
            if (truth == 1).any()
        ]
        if not precisions:
            raise Unsupported(
                f"none of the {len(labels)} rows has a label, so there is no precision"
            )
        return 100 * float(np.mean(precisions))

    def _may_be_binary(self) -> bool:
        return True

    def perfect(self, labels: Tensor) -> Iterator[Tensor]:
        yield 8 * labels.clamp(min=0) - 4

    def wrong(self, labels: Tensor) -> Tensor:
        return 1 - labels.clamp(min=0)


class Positions(Task):
    """Cross-entropy and accuracy, as means over all the labelled positions of all the rows."""

    kind = "positions"

    def class_axis(self, outputs: Tensor) -> int | None:
        axis = self._axis(outputs, self.train.labels)
        return axis if axis is not None and outputs.shape[axis] > 1 else None

    def _axis(self, outputs: Tensor, labels: Tensor) -> int | None:
        """The one that the outputs have and the labels lack. If both could be, custom decides."""
        sizes, positions = outputs.shape[1:], labels.shape[1:]
        first, last = sizes[1:] == positions, sizes[:-1] == positions
        if last and (not first or self._has_classes_last(self.train.labels)):
            return outputs.dim() - 1
        return 1 if first else None

    def _by_class(self, outputs: Tensor, labels: Tensor) -> Batch:
        """With the classes on the second axis, and without a copy of many logits."""
        axis = self._axis(outputs, labels)
        is_one_logit = outputs.shape == labels.shape or (axis and outputs.shape[axis] == 1)
        if is_one_logit and self.classes == 2:  # which gives binary cross-entropy
            return functional.pad(outputs.reshape(-1, 1), (1, 0)), labels.flatten()
        if axis is None or len(outputs) != len(labels) or outputs.shape[axis] < self.classes:
            positions = "x".join(map(str, labels.shape[1:]))
            raise self._misfit(outputs, "class", f"each of {positions} positions")
        return (outputs, labels) if axis == 1 else (outputs.flatten(0, -2), labels.flatten())

    def _loss(self, outputs: Tensor, labels: Tensor, smoothing: float) -> Tensor:
        pair = self._by_class(outputs, labels)
        return functional.cross_entropy(*pair, ignore_index=IGNORED, label_smoothing=smoothing)

    def _metric(self, outputs: Tensor, labels: Tensor) -> float:
        logits, labels = self._by_class(outputs, labels)
        return 100 * int((logits.argmax(1) == labels).sum()) / _count(labels)

    def _may_be_binary(self) -> bool:
        return self.classes == 2

    def judge(self, batches: Iterable[Batch], by_loss: bool = False) -> float:
        is_own = self.own_loss if by_loss or self.is_judged_by_loss else self.own_metric
        total, count = 0.0, 0
        for outputs, labels in _joined(batches) if is_own else batches:
            value = -float(self.loss(outputs, labels)) if by_loss else self.metric(outputs, labels)
            total, count = total + value * _count(labels), count + _count(labels)
        return total / count

    @torch.no_grad()
    def examine(self, forward: Callable[[Tensor], Tensor]) -> int:
        labelled = self.train.labels[:64].flatten(1) != IGNORED
        row = int(labelled.sum(1).argmax())
        inputs = torch.cat([self.train.images(slice(row, row + 1))] * 2)  # for batch statistics
        outputs = forward(inputs.clone())
        if self.next_token:
            places = labelled[row].nonzero()
            self._check_causal(forward, inputs, outputs, int(places[(len(places) - 1) // 2]) + 1)
        return max(1, OUTPUTS_IN_A_PASS // outputs[0].numel())

    def _check_causal(
        self, forward: Callable[[Tensor], Tensor], inputs: Tensor, outputs: Tensor, cut: int
    ) -> None:
        later = inputs[:, cut : self.shape[0]]
        later.copy_((later + 1) % self.classes)
        axis = 2 if self.class_axis(outputs) == 1 else 1
        before, after = (each.narrow(axis, 0, cut).float() for each in (outputs, forward(inputs)))
        if (before - after).abs().max() > LEAK * before.abs().max():
            raise Unsupported(
                "the labels are the next tokens, and the network sees later tokens, so it could "
                "copy them. Give it a causal mask or, for a masked language model, mask tokens in "
                f"x and put {IGNORED} in y everywhere else"
            )

    def as_given(self) -> Data:
        data = super().as_given()
        if self.next_token != "shifted here":
            return data
        splits = {name: getattr(data, name) for name in ("train", "valid")}
        unshifted = {name: replace(s, labels=s.labels.roll(1, 1)) for name, s in splits.items()}
        return _Unshifted(**vars(data) | unshifted)


class _Unshifted(Positions):
    """Its labels repeat its inputs, as a model that shifts them itself needs them."""

    def _for_the_user(self, outputs: Tensor, labels: Tensor) -> Batch:
        return outputs, _shifted(labels)

    def _by_class(self, outputs: Tensor, labels: Tensor) -> Batch:
        return super()._by_class(outputs, _shifted(labels))

    def as_given(self) -> Data:
        return self


def _shifted(tokens: Tensor) -> Tensor:
    return functional.pad(tokens[:, 1:], (0, 1), value=IGNORED)


def _count(labels: Tensor) -> int:
    return int((labels != IGNORED).sum())


def _joined(batches: Iterable[Batch]) -> Iterator[Batch]:
    """The batches as one, or as a few if their outputs are too many."""
    held: list[Batch] = []
    for batch in batches:
        if held and (len(held) + 1) * held[0][0].numel() > OUTPUTS_IN_A_CALL:
            yield _taken(held)
        held.append(batch)
    yield _taken(held)


def _taken(held: list[Batch]) -> Batch:
    outputs, labels = map(torch.cat, zip(*held, strict=True))
    held.clear()
    return outputs, labels


TASKS = {task.kind: task for task in (Task, Regression, MultiLabel, Positions)}
