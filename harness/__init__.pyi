# Written by `python -m harness.commands.signatures`, from each command's keys. Don't edit it.
# fmt: off
# ruff: noqa
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

from pandas import DataFrame

from harness.commands.calibrate.command import CalibrationResult
from harness.commands.check.command import CheckResult
from harness.commands.curves.command import CurvesResult
from harness.commands.listing import catalogue as catalogue
from harness.commands.score import score as score
from harness.commands.search.objectives import SearchResult
from harness.commands.select.sampler import Sampler as Sampler
from harness.commands.select.selector import Selection
from harness.commands.simulate.command import SimulationResult
from harness.commands.train.report import Trained
from harness.commands.tune.command import TuneResult
from harness.contracts import Blueprint as Blueprint
from harness.contracts import InputError as InputError
from harness.contracts import Neutral as Neutral
from harness.contracts import PopulationProxy as PopulationProxy
from harness.contracts import Proxy as Proxy
from harness.contracts import Range as Range
from harness.contracts import Score as Score
from harness.contracts import Space as Space
from harness.contracts import Unsupported as Unsupported
from harness.reporting.result import Result as Result

__all__ = ['Blueprint', 'InputError', 'Neutral', 'PopulationProxy', 'Proxy', 'Range', 'Result', 'Sampler', 'Score', 'Space', 'Unsupported', 'calibrate', 'catalogue', 'check', 'correlate', 'curves', 'merge', 'report', 'run', 'score', 'search', 'select', 'simulate', 'train', 'tune']

def calibrate(file: str | Path | None = None, /, *, data: Any = 'digits',
        image_size: int | None = None, mirror: bool = False, loss: str | Callable[...,
        Any] | None = None, metric: str | Callable[..., Any] | None = None,
        preset: Literal['quick', 'paper'] = 'quick', seed: int = 0, workers: int | None = None,
        cluster: str | None = None, device: str = 'auto', timeout: float | str | None = None,
        kernels: bool = True, trained_weights: bool = False, out: str | Path | None = None,
        store: str | Path = 'runs/store.sqlite', truth: Any = 'table',
        lower_is_better: bool | None = None, truth_repeats: int = 2,
        proxies: Any = ('structure', 'zero-cost'), spaces: Any = ('nasnet',),
        architectures: Path | int | str | None = None, skip: int = 0, repeats: int = 1,
        versus: str | None = None, names: dict[str, str] = {}, calibration: int | None = None,
        splits: int = 5, price: float | str = 0.5, **keys: Any) -> CalibrationResult:
    r"""Calibrate on one space, and write the reports. The keywords are as for `run`.

    Args:
        data: digits, cifar10, cifar100, fashion-mnist, an image folder, or an .npz file
        image_size: Resize the images to this (none: their commonest size)
        mirror: Your own images keep their labels when mirrored, so flip= may apply
        loss: A function of (outputs, labels), as module:name (none: the task's own)
        metric: Such a function to judge by, or loss (none: the task's own)
        preset: A laptop's budget, or the papers' settings
        seed: Seeds the sample and the first repeat
        workers: Processes (none: one for each core or GPU; 0: evaluate in this one, to debug)
        cluster: A Dask scheduler, such as tcp://host:8786 (none: this machine)
        device: auto, cpu, cuda (every GPU), or one such as cuda:1
        timeout: Seconds after which one evaluation is stopped and counts as failed
        kernels: Use the fast CPU kernels (false: plain torch, to rule them out)
        trained_weights: Score your networks with the weights that they have (false: fresh ones)
        out: Output folder (none: a new one under runs/)
        store: The file of stored results
        truth: table (the space's own), a published one such as cifar100 (run takes a list), a CSV
            or JSON file, your training function as module:name, train, or none
        lower_is_better: Whether your own ground truth is like a loss (none: as it says itself)
        truth_repeats: Seeds of each training, under truth=train or a function
        proxies: The candidate parts: structure, and proxies as for `run`
        spaces: One space: a name or module:name
        architectures: Both sides together: a count, all, or a file (none: up to 250)
        skip: Skip the first N architectures of the sample, such as those that tuning used
        repeats: Seeds of each proxy
        versus: A rival proxy. Every other gets its paired difference from it
        names: What the figures and the LaTeX table call the data, a space or a proxy, as in
            names.data=CIFAR-10 names.az_nas=AZ-NAS
        calibration: Architectures to learn from. The rest are held out (none: half, up to 50)
        splits: Splits that the learning curve averages
        price: Higher values drop slow parts sooner. At 0.5, a part that takes a fifth of the time
            must cut the error by a tenth
    """

def check(folder: str | Path, /, *, data: Any = 'digits', image_size: int | None = None,
        mirror: bool = False, loss: str | Callable[..., Any] | None = None,
        metric: str | Callable[..., Any] | None = None, preset: Literal['quick',
        'paper'] = 'quick', seed: int = 0, workers: int | None = None,
        cluster: str | None = None, device: str = 'auto', timeout: float | str | None = None,
        kernels: bool = True, trained_weights: bool = False, out: str | Path | None = None,
        proxies: Any = ('all',), spaces: Any = ('nasnet',), repeats: int = 1,
        tolerance: float | str | None = None, **keys: Any) -> CheckResult:
    r"""Gate the current code, with any changed settings, against the study in `folder`.

    Args:
        data: digits, cifar10, cifar100, fashion-mnist, an image folder, or an .npz file
        image_size: Resize the images to this (none: their commonest size)
        mirror: Your own images keep their labels when mirrored, so flip= may apply
        loss: A function of (outputs, labels), as module:name (none: the task's own)
        metric: Such a function to judge by, or loss (none: the task's own)
        preset: A laptop's budget, or the papers' settings
        seed: Seeds the sample and the first repeat
        workers: Processes (none: one for each core or GPU; 0: evaluate in this one, to debug)
        cluster: A Dask scheduler, such as tcp://host:8786 (none: this machine)
        device: auto, cpu, cuda (every GPU), or one such as cuda:1
        timeout: Seconds after which one evaluation is stopped and counts as failed
        kernels: Use the fast CPU kernels (false: plain torch, to rule them out)
        trained_weights: Score your networks with the weights that they have (false: fresh ones)
        out: A folder for check.md (none: only print it)
        proxies: Names, zero-cost, reduced, all, module:Class or module:function. Compare settings
            with vary.rwe.images=256,1024
        spaces: Names, all, or a class, a function or a dictionary of models as module:name
        repeats: Seeds of each proxy
        tolerance: Allowed drop in Spearman (none: from the spread over seeds)
    """

def correlate(table: str | Path | DataFrame, /, truth: str = 'accuracy', *, proxies: Any = (),
        architecture: str | None = None, lower_is_better: bool | None = None,
        by: Sequence[Any] | float | str = (), ignore: Sequence[Any] | float | str = (),
        summary_rows: Literal['skip', 'keep'] | None = None, sheet: str | None = None,
        versus: str = '', names: dict[str, str] = {}, seed: int = 0,
        out: str | Path | None = None, **settings: Any) -> Result:
    r"""Report how well each numeric column of a table ranks its `truth` column.

    The keywords are the command's keys.

    Args:
        truth: The column of ground truth
        proxies: Columns to judge (empty: the numeric ones that can be proxies)
        architecture: The column that identifies a network, or row (none: found by its name)
        lower_is_better: The direction of a truth that is no error or loss (none: by its name)
        by: Columns whose values each get their own ranking
        ignore: Columns to treat as absent
        summary_rows: Rows labelled Mean, Max and the like (none: skipped at the table's end)
        sheet: A workbook's sheet (none: the one with a table)
        versus: A rival proxy. Every other gets its difference from it
        names: What the figures and the LaTeX table call the data, a space or a proxy, as in
            names.data=CIFAR-10 names.az_nas=AZ-NAS
        seed: Seeds the bootstrap
        out: Output folder (none: one under runs/)
    """

def curves(log: Any = None, /, *, spaces: Any = (), target: float | str = 0.9,
        run: Sequence[Any] | float | str = (), epoch: str | None = None,
        metric: str | None = None, truth: Any = None, lower_is_better: bool | None = None,
        epochs: float | str | None = None, size: str | None = None, files: str = '*.csv',
        ignore: Sequence[Any] | float | str = (), sheet: str | None = None, seed: int = 0,
        out: str | Path | None = None, **settings: Any) -> CurvesResult:
    r"""Report from which epoch runs rank as their final results do, and which pruner to use.

    `log` is a file, a folder of runs' files, a DataFrame or an Optuna study.

    Args:
        spaces: Spaces whose published curves and short runs take the place of a log
        target: The Spearman correlation that is enough
        run: The columns that tell runs apart (empty: found by name, or each file)
        epoch: The column of epochs or steps (none: found by its name)
        metric: The column to stop on (none: the main validation figure)
        truth: The column of final results (none: the metric's last value)
        lower_is_better: The metric's direction (none: by its name, or the way that runs move)
        epochs: The last epoch of a finished run (none: the last that is logged)
        size: The column of network sizes (none: a parameter count, found by name)
        files: The logs in a folder, at any depth
        ignore: Columns to treat as absent
        sheet: A workbook's sheet (none: the one with a table)
        seed: Seeds the bootstrap and the replays
        out: Output folder (none: one under runs/)
    """

def merge(other: str | Path, /, *, store: str | Path = 'runs/store.sqlite',
        **settings: Any) -> int:
    r"""Copy what `store=` lacks from the store `other`, and return the number of results added.

    Args:
        store: The store that gains the results
    """

def report(folder: str | Path, /, *, out: str | Path | None = None,
        store: str | Path | None = None, names: dict[str, str] = {}, **keys: Any) -> Result:
    r"""Rebuild the reports of the study in `folder`. It computes what the store has lost.

    Args:
        out: Output folder (none: the study's own)
        store: Stored results (none: the study's store)
        names: What the figures and the LaTeX table call the data, a space or a proxy, as in
            names.data=CIFAR-10 names.az_nas=AZ-NAS
    """

def run(file: str | Path | None = None, /, *, data: Any = 'digits',
        image_size: int | None = None, mirror: bool = False, loss: str | Callable[...,
        Any] | None = None, metric: str | Callable[..., Any] | None = None,
        preset: Literal['quick', 'paper'] = 'quick', seed: int = 0, workers: int | None = None,
        cluster: str | None = None, device: str = 'auto', timeout: float | str | None = None,
        kernels: bool = True, trained_weights: bool = False, out: str | Path | None = None,
        store: str | Path = 'runs/store.sqlite', truth: Any = 'table',
        lower_is_better: bool | None = None, truth_repeats: int = 2, proxies: Any = ('all',),
        spaces: Any = ('nasnet',), architectures: Path | int | str | None = None, skip: int = 0,
        repeats: int = 1, versus: str | None = None, names: dict[str, str] = {},
        published: Sequence[Any] | float | str = (), budget: float | str | None = None,
        **keys: Any) -> Result:
    r"""Run a study, and write its reports. The keywords are the command's keys.

    A plug-in's settings are a dictionary, as in `rwe={"images": 4096}`. Proxies and spaces
    may also be classes, instances or functions, and `spaces` and `truth` may be dictionaries of
    models and of their accuracies.

    Args:
        data: digits, cifar10, cifar100, fashion-mnist, an image folder, or an .npz file
        image_size: Resize the images to this (none: their commonest size)
        mirror: Your own images keep their labels when mirrored, so flip= may apply
        loss: A function of (outputs, labels), as module:name (none: the task's own)
        metric: Such a function to judge by, or loss (none: the task's own)
        preset: A laptop's budget, or the papers' settings
        seed: Seeds the sample and the first repeat
        workers: Processes (none: one for each core or GPU; 0: evaluate in this one, to debug)
        cluster: A Dask scheduler, such as tcp://host:8786 (none: this machine)
        device: auto, cpu, cuda (every GPU), or one such as cuda:1
        timeout: Seconds after which one evaluation is stopped and counts as failed
        kernels: Use the fast CPU kernels (false: plain torch, to rule them out)
        trained_weights: Score your networks with the weights that they have (false: fresh ones)
        out: Output folder (none: a new one under runs/)
        store: The file of stored results
        truth: table (the space's own), a published one such as cifar100 (run takes a list), a CSV
            or JSON file, your training function as module:name, train, or none
        lower_is_better: Whether your own ground truth is like a loss (none: as it says itself)
        truth_repeats: Seeds of each training, under truth=train or a function
        proxies: Names, zero-cost, reduced, all, module:Class or module:function. Compare settings
            with vary.rwe.images=256,1024
        spaces: Names, all, or a class, a function or a dictionary of models as module:name
        architectures: A count, all, or a file (none: 24, and up to 150 of a space's table for the
            cheap proxies; or every row of your truth file)
        skip: Skip the first N architectures of the sample, such as those that tuning used
        repeats: Seeds of each proxy
        versus: A rival proxy. Every other gets its paired difference from it
        names: What the figures and the LaTeX table call the data, a space or a proxy, as in
            names.data=CIFAR-10 names.az_nas=AZ-NAS
        published: Epochs of the space's published short runs, to show beside the proxies
        budget: A time such as 10min, to which each proxy's sample is fitted
    """

def search(file: str | Path | None = None, /, *, data: Any = 'digits',
        image_size: int | None = None, mirror: bool = False, loss: str | Callable[...,
        Any] | None = None, metric: str | Callable[..., Any] | None = None,
        preset: Literal['quick', 'paper'] = 'quick', seed: int = 0, workers: int | None = None,
        cluster: str | None = None, device: str = 'auto', timeout: float | str | None = None,
        kernels: bool = True, trained_weights: bool = False, out: str | Path | None = None,
        store: str | Path = 'runs/store.sqlite', truth: Any = 'table',
        lower_is_better: bool | None = None, truth_repeats: int = 2, proxies: Any = ('rwe',),
        spaces: Any = ('nasnet',), objective: Literal['flops', 'scored-flops', 'params',
        'latency'] = 'flops', population: int = 16, generations: int = 10,
        baseline: bool | None = None, latency_batch: int = 1, **keys: Any) -> SearchResult:
    r"""Search one space with one proxy, and write the reports. The keywords are as for `run`.

    Args:
        data: digits, cifar10, cifar100, fashion-mnist, an image folder, or an .npz file
        image_size: Resize the images to this (none: their commonest size)
        mirror: Your own images keep their labels when mirrored, so flip= may apply
        loss: A function of (outputs, labels), as module:name (none: the task's own)
        metric: Such a function to judge by, or loss (none: the task's own)
        preset: A laptop's budget, or the papers' settings
        seed: Seeds the sample and the first repeat
        workers: Processes (none: one for each core or GPU; 0: evaluate in this one, to debug)
        cluster: A Dask scheduler, such as tcp://host:8786 (none: this machine)
        device: auto, cpu, cuda (every GPU), or one such as cuda:1
        timeout: Seconds after which one evaluation is stopped and counts as failed
        kernels: Use the fast CPU kernels (false: plain torch, to rule them out)
        trained_weights: Score your networks with the weights that they have (false: fresh ones)
        out: Output folder (none: a new one under runs/)
        store: The file of stored results
        truth: table (the space's own), a published one such as cifar100 (run takes a list), a CSV
            or JSON file, your training function as module:name, train, or none
        lower_is_better: Whether your own ground truth is like a loss (none: as it says itself)
        truth_repeats: Seeds of each training, under truth=train or a function
        proxies: One proxy: a name or module:name
        spaces: One space: a name or module:name
        objective: The cost to minimise: flops, params or latency at full size, or scored-flops, the
            multiply-adds of the network that the proxy scores
        population: Survivors, and children, a generation (paper: 20)
        generations: Generations, counting the random first one (paper: 30)
        baseline: Also run random search (none: if the whole front has ground truth)
        latency_batch: Images in the forward pass that objective=latency times
    """

def select(file: str | Path | None = None, /, *, data: Any = 'digits',
        image_size: int | None = None, mirror: bool = False, loss: str | Callable[...,
        Any] | None = None, metric: str | Callable[..., Any] | None = None,
        preset: Literal['quick', 'paper'] = 'quick', seed: int = 0, workers: int | None = None,
        cluster: str | None = None, device: str = 'auto', timeout: float | str | None = None,
        kernels: bool = True, trained_weights: bool = False, out: str | Path | None = None,
        store: str | Path = 'runs/store.sqlite', truth: Any = 'table',
        lower_is_better: bool | None = None, truth_repeats: int = 1,
        proxies: Any = ('structure',), spaces: Any = ('nasnet',), trainings: int = 30,
        screen: Sequence[Any] | float | str | None = None, epochs: int | None = None,
        batch: int | None = None, pool: int = 1000, architectures: Path | str | None = None,
        max_params: float | str | None = None, max_macs: float | str | None = None,
        max_latency: float | str | None = None, latency_device: str | None = None,
        **keys: Any) -> Selection:
    r"""Spend trainings on one space, and write the reports. The keywords are as for `run`.

    Args:
        data: digits, cifar10, cifar100, fashion-mnist, an image folder, or an .npz file
        image_size: Resize the images to this (none: their commonest size)
        mirror: Your own images keep their labels when mirrored, so flip= may apply
        loss: A function of (outputs, labels), as module:name (none: the task's own)
        metric: Such a function to judge by, or loss (none: the task's own)
        preset: A laptop's budget, or the papers' settings
        seed: Seeds the sample and the first repeat
        workers: Processes (none: one for each core or GPU; 0: evaluate in this one, to debug)
        cluster: A Dask scheduler, such as tcp://host:8786 (none: this machine)
        device: auto, cpu, cuda (every GPU), or one such as cuda:1
        timeout: Seconds after which one evaluation is stopped and counts as failed
        kernels: Use the fast CPU kernels (false: plain torch, to rule them out)
        trained_weights: Score your networks with the weights that they have (false: fresh ones)
        out: Output folder (none: a new one under runs/)
        store: The file of stored results
        truth: Who trains: table (replay the space's own), a published one such as cifar100, train
            (this machine), your training function as module:name, or a CSV of your own results so
            far, which need not exist yet
        lower_is_better: Whether your own ground truth is like a loss (none: as it says itself)
        truth_repeats: Seeds of each training that is run here
        proxies: What to learn from: structure, and any proxies
        spaces: One space: a name or module:name
        trainings: The budget, in full trainings
        screen: Epochs of the short runs that come before a full one: 12, or 12,36
        epochs: Epochs of a full training, if screen= is used with your own results
        batch: Architectures to pick at a time (none: 5 for your own results, or else 1)
        pool: Candidates to draw, before the limits
        architectures: A file of the only candidates (none: draw a pool, and let it grow)
        max_params: A limit on parameters, such as 450000 or 1.2M
        max_macs: A limit on multiply-adds for one input
        max_latency: A limit on milliseconds for one input
        latency_device: A device whose speeds the space has published (none: measure them here)
    """

def simulate(file: str | Path | None = None, /, *, preset: Literal['quick', 'paper'] = 'quick',
        taus: Sequence[Any] | float | str = (1.0, 0.95, 0.85, 0.75),
        generations: Sequence[Any] | float | str = (10, 100, 1000), repeats: int = 100,
        dimensions: int = 3, grid: int = 100, population: int = 10,
        crossover: float | str = 0.9, mutation: float | str = 0.02, seed: int = 0,
        workers: int | None = None, out: str | Path | None = None,
        **keys: Any) -> SimulationResult:
    r"""Run the simulation, and write its reports. The keywords are the command's keys.

    Args:
        preset: 100 repeats, or the paper's 1,000
        taus: Kendall's tau of each noisy function. The original, 1, is always there
        generations: When to score the search
        repeats: Searches for each tau
        dimensions: Variables of the Rastrigin function
        grid: Points for each variable
        population: Individuals
        crossover: Crossover probability
        mutation: Mutation probability of each gene
        seed: Seeds the noise and the searches
        workers: Processes (none: one for each core)
        out: Output folder (none: a new one under runs/)
    """

def train(file: str | Path | None = None, /, *, data: Any = 'digits',
        image_size: int | None = None, mirror: bool = False, loss: str | Callable[...,
        Any] | None = None, metric: str | Callable[..., Any] | None = None,
        preset: Literal['quick', 'paper'] = 'quick', seed: int = 0, workers: int | None = None,
        device: str = 'auto', kernels: bool = True, trained_weights: bool = False,
        out: str | Path | None = None, spaces: Any = ('nasnet',),
        architectures: Path | str | None = None, pick: int | None = None,
        recipe: Literal['cifar', 'imagenet'] = 'cifar', crop_area: float | str = 0.08,
        jitter: float | str = 0.4, export: bool = True, layers: int | None = None,
        channels: int | None = None, images: int | None = None, valid_images: int | None = None,
        batch: int = 64, optimizer: Literal['adadelta', 'adam', 'adamax', 'adamw', 'rmsprop',
        'sgd', 'sgd-momentum', 'sgd-nesterov'] = 'sgd-momentum', rate: float | str = 0.1,
        schedule: Literal['cosine', 'linear', 'constant'] = 'cosine',
        final_rate: float | str = 0, warmup_epochs: int = 0, weight_decay: float | str = 0.0003,
        clip: float | str | None = 5, shift: float | str = 0, flip: bool = False,
        cutout: float | str = 0, drop_path: float | str = 0, auxiliary: float | str = 0,
        label_smoothing: float | str = 0, precision: Literal['float32',
        'bfloat16'] = 'bfloat16', cuda_graph: bool = True, epochs: int = 3,
        **settings: Any) -> Trained:
    r"""Train an architecture, or resume its training. The keywords are the command's keys.

    Raises `FloatingPointError` if training diverges.

    Args:
        data: digits, cifar10, cifar100, fashion-mnist, an image folder, or an .npz file
        image_size: Side of the images (none: as they are; for imagenet 64, paper 224)
        mirror: Your own images keep their labels when mirrored, so flip= may apply
        loss: A function of (outputs, labels), as module:name (none: the task's own)
        metric: Such a function to judge by, or loss (none: the task's own)
        preset: A laptop's budget, or the papers' settings
        seed: Seeds the weights, order and augmentation
        workers: imagenet: decoding processes for each rank
        device: auto, cpu, cuda, or one GPU such as cuda:1
        kernels: Use the fast CPU kernels (false: plain torch, to rule them out)
        trained_weights: Start from the weights that your network has (false: fresh ones)
        out: Output folder (none: a new one under runs/)
        spaces: One space: a name, or module:Class
        architectures: An architecture's text, or a file of them (none: one drawn with the seed)
        pick: Which of a file's architectures: 1 is the first, and -1 the last
        recipe: cifar, or imagenet, which streams a folder; each sets other defaults
        crop_area: imagenet: the least share of an image that a crop covers
        jitter: imagenet: colour jitter's strength; the hue's is half of it
        export: Write model.pt2 with torch.export, which takes a while
        layers: Depth of the scored network (none: full size)
        channels: Width of the scored network (none: full size)
        images: Training images (none: all)
        valid_images: Test images (none: all)
        batch: Batch size
        optimizer: Momentum, where used, is 0.9
        rate: Learning rate at its peak
        schedule: How the rate decays, step by step
        final_rate: Learning rate at the end of the decay
        warmup_epochs: Epochs over which the rate rises from 0
        weight_decay: L2 penalty, or adamw's decoupled decay
        clip: Largest gradient norm (none: no clipping)
        shift: Largest random shift, as a share of the image's side
        flip: Mirror at random, if that keeps the data's labels
        cutout: Side of the erased square, as a share of the image's side
        drop_path: Path dropout, rising linearly to this
        auxiliary: Weight of the auxiliary head's loss
        label_smoothing: Label smoothing, for classes
        precision: bfloat16 (mixed) or float32 on CUDA; the CPU uses float32
        cuda_graph: Replay steps as a CUDA graph, if the network declares static_graph
        epochs: Length of the schedule
    """

def tune(file: str | Path | None = None, /, *, data: Any = 'digits',
        image_size: int | None = None, mirror: bool = False, loss: str | Callable[...,
        Any] | None = None, metric: str | Callable[..., Any] | None = None,
        preset: Literal['quick', 'paper'] = 'quick', seed: int = 0, workers: int | None = None,
        cluster: str | None = None, device: str = 'auto', timeout: float | str | None = None,
        kernels: bool = True, trained_weights: bool = False, out: str | Path | None = None,
        store: str | Path = 'runs/store.sqlite', truth: Any = 'table',
        lower_is_better: bool | None = None, truth_repeats: int = 2, proxies: Any = ('rwe',),
        spaces: Any = ('nasnet',), architectures: Path | int | str | None = None, skip: int = 0,
        repeats: int = 1, versus: str | None = None, names: dict[str, str] = {},
        tuning: int | None = None, trials: int = 20, max_seconds: float | str | None = None,
        **keys: Any) -> TuneResult:
    r"""Tune one proxy on one space, and write the reports. The keywords are as for `run`.

    Args:
        data: digits, cifar10, cifar100, fashion-mnist, an image folder, or an .npz file
        image_size: Resize the images to this (none: their commonest size)
        mirror: Your own images keep their labels when mirrored, so flip= may apply
        loss: A function of (outputs, labels), as module:name (none: the task's own)
        metric: Such a function to judge by, or loss (none: the task's own)
        preset: A laptop's budget, or the papers' settings
        seed: Seeds the sample and the first repeat
        workers: Processes (none: one for each core or GPU; 0: evaluate in this one, to debug)
        cluster: A Dask scheduler, such as tcp://host:8786 (none: this machine)
        device: auto, cpu, cuda (every GPU), or one such as cuda:1
        timeout: Seconds after which one evaluation is stopped and counts as failed
        kernels: Use the fast CPU kernels (false: plain torch, to rule them out)
        trained_weights: Score your networks with the weights that they have (false: fresh ones)
        out: Output folder (none: a new one under runs/)
        store: The file of stored results
        truth: table (the space's own), a published one such as cifar100 (run takes a list), a CSV
            or JSON file, your training function as module:name, train, or none
        lower_is_better: Whether your own ground truth is like a loss (none: as it says itself)
        truth_repeats: Seeds of each training, under truth=train or a function
        proxies: One proxy: a name or module:name
        spaces: One space: a name or module:name
        architectures: Both sides together: a count, all, or a file (none: up to 160)
        skip: Skip the first N architectures of the sample, such as those that tuning used
        repeats: Seeds of each proxy
        versus: A rival proxy. Every other gets its paired difference from it
        names: What the figures and the LaTeX table call the data, a space or a proxy, as in
            names.data=CIFAR-10 names.az_nas=AZ-NAS
        tuning: Architectures that the trials see. The rest are held out (none: half)
        trials: Trials, counting earlier ones
        max_seconds: Cost limit for one evaluation (none: find the Pareto front)
    """
