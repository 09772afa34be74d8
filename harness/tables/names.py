"""What a column's name says about it. Every word that the readers know is listed here."""

import re
from collections.abc import Sequence
from typing import Literal

_ENCODINGS = (
    *("architecture", "architectures", "arch", "archs", "archstr", "archstring"),
    *("architecturestring", "genotype", "genotypes", "genome", "genomes", "encoding"),
)
ARCHITECTURE = (*_ENCODINGS, "code", "cell", "network", "net", "model", "modelname", "name")
"""Keys of the architecture's column, the likeliest first."""
ARCHITECTURE_IDS = ("archid", "architectureid", "archindex")
ROW_NUMBERS = ("index", "idx")
ROW_IDS = (*ARCHITECTURE_IDS, "modelid", "id", "hash", "uid", *ROW_NUMBERS)
SEED = ("seed", "randomseed", "repeat", "replicate")
SIZES = {
    "params": "param(eter)?s?|weights|(model|net|network)?size",
    "flops": "flops?|macs?|madds?|mult(iply)?(add|accumulate)s?|floatingpoint(ops|operations)",
    "non_embedding": "(param(eter)?s?)?(non?|without)emb(ed|edding)?s?(param(eter)?s?)?",
}
"""What a size baseline counts. Its key may have any of `_AROUND_SIZES` on either side."""
_AROUND_SIZES = (
    "userattrs|config|summary|metrics|model|network|n|no|nb|nr|num|number|of|count|total|all"
    "|trainable|learnable|forward|in|[kmgb]|[mb]illions?|thousands?|[km]i?b|size"
)
GROUPS = (
    "(search)?space(name)?|bench(mark)?(name)?",
    "data(set)?(name)?|datasetid",
    "task(name)?",
    "split(name)?",
    "recipe(name)?",
)
"""Columns whose values are never pooled, in the order in which they name a part of the table."""
PARAMETER = "params_"
"""Starts the name of each parameter in a table of Optuna's trials."""
FREE_TEXT = "notes?|comments?|remarks?|description|info|memo|message|state|status|tags?"

Role = Literal["group", "bookkeeping", "identifier", "length", "setting", "result"]
Measure = Literal["accuracy", "error", "loss", "higher", "lower"]
"""The three usual measures of a trained network, or the better direction of another."""

_ROLE_KEYS: dict[Role, str] = {
    "group": "|".join(GROUPS),
    "setting": r"(base|init|initial|max)?(lr|learningrate)|(train)?batch(size)?|bs|weightdecay|wd"
    r"|momentum|dropout|optimi[sz]er|scheduler?|aug(ment|mentation)?|cutout|croppct"
    r"|(img|image|input|crop)(size|res)|resolution|(n|num)classes",
    "bookkeeping": r"|(unnamed|level|column)\d*|no|nr|num|number|row(number)?|rank(ing)?|position"
    r"|(run|trial|job|rep|repeat|repetition|replicate|fold)(id|idx|index|name|no|num|number)?"
    r"|(gpu|device|host|node|machine|worker)(id|name|ip)?|hardware|software|pid|user|year"
    r"|lineage|gen|generation|best(epoch|step)|iterationssincerestore"
    r"|notes?|comments?|state|status|cause|commit|" + "|".join(ROW_IDS),
}
_LENGTH = (
    r"(epoch|step|iter|iteration|round|update|rung|budget|resource|fidelity)s?"
    r"( (\w+ed|done|run|count|total|level|num|number|idx|index))?"
    r"|(samples|examples|images|tokens|batches) (seen|trained)"
)
_NO_LENGTH = (
    r"\d+|one|first|after|per|best|warmup|decay|eval|log|logging|save|accumulation|patience"
    r"|params|flops|latency"
)
"""Words that make a name about something else, as in `warmup_epochs`."""
_BOOKKEEPING_WORDS = (
    r"seed|(run|wall|date|train)?time|timestamp|date|created|updated|duration|elapsed"
    r"|seconds|secs?|minutes|hours"
)
_EXPORT_PREFIX = r"^(user_attrs|params|config|args|hparams|metrics|summary)[._/]"
_USUAL_MEASURES: dict[Measure, str] = {
    "loss": "loss(es)?",
    "error": "err(or)?s?",
    "accuracy": "accs?|accuracy|accuracies",
}
_OTHER_MEASURES: dict[Measure, str] = {
    "lower": r"n?r?msl?e|mae|s?mape|nll|ce|xent|crossentropy|ppl|perplexity|bp[bcd]|[wc]er|fid"
    r"|brier|ece|regret",
    "higher": r"f1|r2|(roc|pr)?auc|auroc|m?ap\d*|m?iou|dice|bleu\d*|rouge[l\d]*|psnr|ssim"
    r"|precision|recall|mcc|ndcg\d*|mrr|reward|return|(ground)?truth",
}
_QUALIFIERS = (
    "val|valid|validation|test|train|training|dev|eval|final|best|last|mean|avg|average|true"
    "|macro|micro|weighted|score|pct|percent|db"
)
_SPREADS = r"std|sd|stdev|stddev|se|sem|var|variance|ci|standard"
_REVERSALS = (
    r"neg|negative|negated|minus|inv|inverse|rank|gap|delta|diff|difference|change|drop|reduction"
    r"|decrease|decline|degradation|deficit|shortfall|lost|penalty|increase|gain|improvement"
)
_CHOICES = r"at|by|when|best|min|lowest|max|highest"
_SHORTCUTS = (
    r"early|short|quick|reduced|partial|init|initial|untrained|proxy|pred|predicted|estimated"
    r"|supernet|oneshot|zeroshot|shot|inherited|ws|probe|rwe|sotl"
)
_FULL_TRAINING_EPOCHS = 100


def words(name: str) -> list[str]:
    """The lower-case words and numbers of a column's name."""
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", name).lower())


def key(name: str) -> str:
    """A column's name without case, punctuation or a unit in brackets."""
    return "".join(words(re.sub(r"[(\[][^()\[\]]*[)\]]\s*$", "", name)))


def bare_key(name: str) -> str:
    """The key, without a prefix that an experiment tracker adds, such as `config.`."""
    return key(re.sub(_EXPORT_PREFIX, "", name))


def has_word(name: str, pattern: str) -> bool:
    """Whether one of the name's words matches the pattern."""
    return any(re.fullmatch(pattern, word) for word in words(name))


def role_of(name: str) -> Role | None:
    """Why a column of this name is no proxy, or None if it may be one."""
    for role, pattern in _ROLE_KEYS.items():
        if re.fullmatch(pattern, bare_key(name)):
            return role
    if _usual_measure(name) or measure_of(name) or key(name) in ("std", "sd", "sem", "ci"):
        return "result"
    if _is_length(name):
        return "length"
    if name.startswith("_") or has_word(name, _BOOKKEEPING_WORDS):
        return "bookkeeping"
    if key(name) in ARCHITECTURE or words(name)[-1] in ("id", "index", "idx", "version"):
        return "identifier"
    return None


def measure_of(name: str) -> Measure | None:
    """What a column measures, if its name leaves no doubt about which direction is better."""
    name = re.sub(r"(±|\+/-).*", "", name)  # Its cells hold a value, and then the spread.
    if has_word(name, f"{_SPREADS}|{_REVERSALS}") or re.match(r"(1|100)? ?[-−]", name):
        return None
    if usual := _usual_measure(name):
        is_regression = has_word(name, "squared?|abs|absolute")
        return "loss" if usual == "error" and is_regression else usual
    core = _core(name)
    found = (kind for kind, pattern in _OTHER_MEASURES.items() if re.fullmatch(pattern, core))
    return next(found, None)


def is_objective(name: str) -> bool:
    """Whether Optuna gives this name to a column of trials' values."""
    return re.fullmatch("value|values?_.+", name) is not None


def is_size(name: str, baseline: str) -> bool:
    """Whether a column counts what this baseline does, as "Number of Parameters (M)" may."""
    pattern = f"({_AROUND_SIZES}){{0,5}}({SIZES[baseline]})({_AROUND_SIZES}){{0,4}}"
    return re.fullmatch(pattern, key(name)) is not None


def may_tell_apart(name: str, identity: str) -> bool:
    """Whether a column may tell apart the networks that share a value of `identity`.

    The name of a run is no reason to doubt an encoding, while `model` often holds a family.
    """
    if key(identity) in _ENCODINGS and re.fullmatch("(run|trial|job).*|name", key(name)):
        return False
    return key(name) in ARCHITECTURE_IDS or bool(
        key(name) in ARCHITECTURE or re.search(r"\b(u?u?id|hash|name)$", " ".join(words(name)))
    )


def is_a_merit(name: str) -> bool:
    """Whether a name says only that more is better, as a proxy's name may too."""
    return re.fullmatch("fitness|perf|performance|quality|gt", _core(name)) is not None or (
        not _core(name) and has_word(name, "score")
    )


def is_cheap_result(name: str, truth: str = "") -> bool:
    """Whether a result's name says that it took less training than the ground truth."""
    if has_word(name, f"final|full|{_SPREADS}"):
        return False
    if (epochs := _epochs(name)) is not None:
        return epochs < (_epochs(truth) or _FULL_TRAINING_EPOCHS)
    return has_word(name, f"{_SHORTCUTS}|steps?|batch(es)?")


def is_spread(name: str, header: Sequence[str]) -> bool:
    """Whether a column holds the spread of another, as `nwot_std` does for `nwot_mean`."""
    subject = [word for word in words(name) if not re.fullmatch(_SPREADS, word)]
    means = (subject, [*subject, "mean"], ["mean", *subject])
    return subject != words(name) and any(words(other) in means for other in header)


def _is_length(name: str) -> bool:
    name = re.sub(r"\([^()]*\)\s*$", "", re.sub(_EXPORT_PREFIX, "", name))
    text = " ".join(words(name))
    is_a_time = has_word(name, f"{_BOOKKEEPING_WORDS}|m?s") and not text.endswith("budget")
    ends_so = re.search(rf"\b(n|num|max|total|train|global|time)?({_LENGTH})$", text)
    return bool(ends_so) and not is_a_time and not has_word(name, _NO_LENGTH)


def _usual_measure(name: str) -> Measure | None:
    name = _without_checkpoint(name)
    for measure, pattern in _USUAL_MEASURES.items():
        if has_word(name, f"(val|valid|test|train)?({pattern})"):
            return measure
    is_top_k = re.search(r"\b(val|valid|test|train)?top (\d|k\b)", " ".join(words(name)))
    return "accuracy" if is_top_k else None


def _without_checkpoint(name: str) -> str:
    """A name without the measure that only chose the checkpoint, as in `acc_at_best_loss`."""
    measure = rf"(val|valid|test|train)?({'|'.join(_USUAL_MEASURES.values())})"
    text = " ".join(words(name))
    chosen = re.match(rf"(.*\b({measure}|top \d(?= at))\b.*?) ({_CHOICES}) .*\b{measure}\b", text)
    return chosen[1] if chosen else name


def _core(name: str) -> str:
    """A name without the words that say on which data, or when, it was measured."""
    parts = words(re.sub(_EXPORT_PREFIX, "", name))
    return "".join(word for word in parts if not re.fullmatch(_QUALIFIERS, word))


def _epochs(name: str) -> int | None:
    """The number of epochs in a name such as `acc_12_epochs` or `loss_e3`."""
    text, unit = " ".join(words(name)), r"\b(?:epochs?|eps?|e)\b"
    found = re.search(rf"{unit} (\d{{1,9}})", text) or re.search(rf"(\d{{1,9}}) {unit}", text)
    return int(found[1]) if found else None
