"""An image folder of any size, decoded and augmented as training goes."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from harness.commands.train.job import derived_seed
from harness.commands.train.settings import JobSettings
from harness.commands.train.source import Batch, Source
from harness.contracts import InputError
from harness.data.folder_layout import ImageList, list_images
from harness.data.image_files import open_image

# ImageNet's channel statistics and test crop, as torchvision and DARTS use them.
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
TEST_MARGIN = 256 / 224
PIECE = 32
"""Images that a worker decodes at a time. Whole batches would fill a container's /dev/shm."""
PIECES_AHEAD = 4
HASHED_FILES = 256

Piece = tuple[int | None, list[int]]
"""An epoch, or None for test images, and indices."""


class Decoder(Dataset[Batch | InputError]):
    """An image's augmentation depends only on the seed, the epoch and its index."""

    def __init__(self, listing: ImageList, side: int, settings: JobSettings) -> None:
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


class Streamed(Source):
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
        self.shape, self.mirror, self.device = (3, side, side), True, device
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
