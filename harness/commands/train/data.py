"""The training and test examples: held on the device, or streamed from a folder of any size."""

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, cast

import joblib
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import DataLoader

from harness.commands.train.settings import Job, JobSettings, derived_seed
from harness.contracts import Data, InputError
from harness.data.catalogue import load_dataset
from harness.data.dataset import Dataset, may_mirror
from harness.data.folder_layout import ImageList, list_images
from harness.data.image_files import open_image
from harness.data.parts import Keyword, Scale
from harness.evaluate.workers.networks import blank_data
from harness.plan.checks import check_inputs
from harness.plan.functions import own_functions
from harness.support.console import log

# ImageNet's channel statistics and test crop, as torchvision and DARTS use them.
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
TEST_MARGIN = 256 / 224
PIECE = 32
"""Images that a worker decodes at a time. Whole batches would fill a container's /dev/shm."""
PIECES_AHEAD = 4
HASHED_FILES = 256
MAX_DEFAULT_WORKERS = 32

Batch = tuple[Tensor, Tensor]
Piece = tuple[int | None, list[int]]
"""An epoch, or None for test images, and indices."""


class TrainingData(ABC):
    """Normalised inputs on the device, by index. `mean` and `std` are in their stored units."""

    description: str
    fingerprint: str
    class_names: tuple[str, ...]
    outputs: int
    shape: tuple[int, ...]
    mirror: bool
    withholds_mirror: bool
    """Whether `mirror=true` would let `flip` apply."""
    mean: Tensor
    std: Tensor
    train_images: int
    test_images: int
    test_sources: NDArray[np.int64] | None = None
    has_images: bool = True
    augmentable: bool = True
    dtype: torch.dtype = torch.uint8
    """Of the stored inputs."""
    metric_name: str = ""
    """What the test measures, unless that is top-1 accuracy or R²."""
    keywords: tuple[Keyword, ...] = ()
    target_scale: Scale | None = None
    data: Data | None = None
    """All of it, unless it is streamed."""

    @property
    def noun(self) -> str:
        """What a message calls one example."""
        return "image" if self.has_images else "row"

    @property
    def task(self) -> Data:
        """What networks are built for and fitted to."""
        return self.data or blank_data(cast(Any, self.shape), self.outputs, torch.device("cpu"))

    def example(self, count: int) -> Tensor:
        """A batch of inputs on the CPU. They are blank, unless that could mask a whole row."""
        rows = self.task.train.images(torch.zeros(count, dtype=torch.int64)).cpu().contiguous()
        return rows if self.keywords else torch.zeros_like(rows)

    @abstractmethod
    def train(self, batches: Sequence[Tensor], epoch: int) -> Iterator[Batch]:
        """The training images at each tensor of indices."""

    @abstractmethod
    def test(self, batches: Sequence[Tensor]) -> Iterator[Batch]:
        """The test images at each tensor of indices."""


class Resident(TrainingData):
    """A data set that is held on the device."""

    data: Data

    def __init__(self, dataset: Dataset, device: torch.device) -> None:
        self.data = dataset.on(device, final=True)
        self.description, self.fingerprint = dataset.description, dataset.fingerprint
        self.class_names, self.shape = dataset.class_names, self.data.shape
        self.mirror, self.mean, self.std = dataset.mirror, self.data.train.mean, self.data.train.std
        self.train_images, self.test_images = len(dataset.train), len(dataset.test)
        self.test_sources, self.outputs = dataset.test_sources, dataset.outputs
        self.has_images, self.augmentable = dataset.has_images, dataset.augmentable
        self.dtype, self.keywords = self.data.train.pixels.dtype, dataset.keywords
        self.target_scale, self.withholds_mirror = dataset.target_scale, dataset.withholds_mirror
        if self.data.is_customised or dataset.kind not in ("classes", "regression"):
            self.metric_name = dataset.metric_name

    def train(self, batches: Sequence[Tensor], epoch: int) -> Iterator[Batch]:
        # One copy an epoch: a copy at each step would wait for the GPU.
        for index in torch.stack(list(batches)).to(self.data.device):
            yield self.data.train.images(index), self.data.train.labels[index]

    def test(self, batches: Sequence[Tensor]) -> Iterator[Batch]:
        for index in batches:
            yield self.data.valid.images(index), self.data.valid.labels[index]


class Streamed(TrainingData):
    """Reads through one set of worker processes, for training and testing alike."""

    def __init__(
        self, folder: Path, side: int, settings: JobSettings, workers: int, device: torch.device
    ) -> None:
        if not folder.is_dir():
            raise InputError(f"recipe=imagenet streams an image folder, and data={folder} is none")
        listing = list_images(folder)
        listing.announce(f"cropped to {side}x{side}")
        self.description = f"the image folder {listing.name}, cropped to {side}x{side}"
        self.fingerprint, self.class_names = _fingerprint(listing, folder), listing.class_names
        self.outputs = len(self.class_names)
        self.shape, self.device = (3, side, side), device
        self.mirror = settings.mirror or may_mirror(listing.class_names)
        self.withholds_mirror = not self.mirror
        if self.withholds_mirror:
            log("flip= is left out. If a mirrored image keeps its label, add mirror=true.")
        self.mean, self.std = 255 * torch.tensor([MEAN, STD], device=device).view(2, 3, 1, 1)
        self.train_images, self.test_images = len(listing.train), len(listing.test)
        self.pieces: list[Piece] = []
        self.loader: DataLoader[Any] = DataLoader(
            Decoder(listing, side, settings),
            batch_size=None,
            sampler=self.pieces,
            num_workers=workers,
            persistent_workers=workers > 0,
            prefetch_factor=PIECES_AHEAD if workers else None,
            pin_memory=device.type == "cuda",
            generator=torch.Generator(),  # or starting workers would draw from the global one
        )

    def train(self, batches: Sequence[Tensor], epoch: int) -> Iterator[Batch]:
        return self._read(batches, epoch)

    def test(self, batches: Sequence[Tensor]) -> Iterator[Batch]:
        return self._read(batches, None)

    def _read(self, batches: Sequence[Tensor], epoch: int | None) -> Iterator[Batch]:
        parts = [batch.split(PIECE) for batch in batches]
        self.pieces[:] = [(epoch, piece.tolist()) for part in parts for piece in part]
        decoded = map(self._on_device, self.loader)
        for part in parts:
            pixels, labels = map(torch.cat, zip(*islice(decoded, len(part)), strict=True))
            yield (pixels.permute(0, 3, 1, 2) - self.mean) / self.std, labels

    def _on_device(self, piece: Batch | InputError) -> Batch:
        if isinstance(piece, InputError):
            raise InputError(*piece.args)  # not itself: that cycle would keep the workers alive
        pixels, labels = (tensor.to(self.device, non_blocking=True) for tensor in piece)
        return pixels, labels


class Decoder(torch.utils.data.Dataset[Batch | InputError]):
    """An image's augmentation depends only on the seed, the epoch and its index."""

    def __init__(self, listing: ImageList, side: int, settings: JobSettings) -> None:
        from torchvision import transforms  # it takes seconds, and only streaming needs it

        # Arrays: a forked worker would copy a million Python objects by counting references.
        self.train_files, self.test_files = [
            (np.array([os.fsencode(path) for path, _ in part]), torch.tensor([y for _, y in part]))
            for part in (listing.train, listing.test)
        ]
        self.seed, jitter = settings.seed, settings.jitter
        self.augment = transforms.Compose(
            [
                transforms.RandomResizedCrop(side, scale=(settings.crop_area, 1)),
                transforms.ColorJitter(jitter, jitter, jitter, jitter / 2),
            ]
        )
        self.centre = transforms.Compose(
            [transforms.Resize(round(TEST_MARGIN * side)), transforms.CenterCrop(side)]
        )

    def __getitem__(self, piece: Piece) -> Batch | InputError:
        epoch, indices = piece
        paths, labels = self.test_files if epoch is None else self.train_files
        images = []
        with torch.random.fork_rng(devices=[]):
            for index in indices:
                try:
                    image = open_image(Path(os.fsdecode(paths[index])))
                except InputError as error:
                    return error  # raised in a worker, its message would gain a traceback
                if epoch is None:
                    images.append(self.centre(image))
                else:
                    torch.default_generator.manual_seed(derived_seed(self.seed, epoch, index))
                    images.append(self.augment(image))
        return torch.from_numpy(np.stack(images)), labels[indices]


def data_of(job: Job, device: torch.device) -> TrainingData:
    """The examples that the job's recipe takes."""
    settings = job.settings
    functions = own_functions(settings.loss, settings.metric)
    if not (job.streams and job.image_size):
        dataset = load_dataset(settings.data, job.image_size, settings.mirror, functions)
        check_inputs(job.space_name, job.space, dataset)
        return Resident(dataset, device)
    if any(functions):
        raise InputError("recipe=imagenet has its own loss and metric, so it takes neither key")
    # On the CPU, the network takes far longer than decoding, and needs the cores.
    cores = joblib.cpu_count() // int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    spare = min(max(cores - 1, 0), MAX_DEFAULT_WORKERS) if device.type == "cuda" else 0
    workers = spare if settings.workers is None else settings.workers
    folder = Path(settings.data).expanduser()
    return Streamed(folder, job.image_size, settings, workers, device)


def _fingerprint(listing: ImageList, folder: Path) -> str:
    """Every file's name and size, and a sample's contents: reading them all could take an hour."""
    digest = hashlib.sha256()
    for part in (listing.train, listing.test):
        for path, label in part:
            name = path.parts[len(folder.parts) :]
            digest.update(ascii((name, label, path.stat().st_size)).encode())
        for path, _ in part[:HASHED_FILES]:
            digest.update(path.read_bytes())
    return digest.hexdigest()[:16]
