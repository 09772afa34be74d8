"""The keys `loss` and `metric` as functions that result keys and workers can be given."""

import sys
from contextlib import ExitStack
from typing import Any

import cloudpickle

from harness.adapters.functions import accepts, name_of
from harness.contracts import InputError
from harness.data.functions import OwnFunctions
from harness.data.parts import OwnFunction
from harness.plan.code.describer import Describer
from harness.plan.code.snapshot import Snapshot
from harness.registry import imported


def own_functions(loss: Any, metric: Any) -> OwnFunctions:
    """Each is a function, a `module:name` or None, and the metric may also be "loss"."""
    return OwnFunctions(_own("loss", loss), "loss" if metric == "loss" else _own("metric", metric))


def _own(key: str, given: Any) -> OwnFunction | None:
    if given is None:
        return None
    function = _loaded(key, given) if isinstance(given, str) else given
    name = name_of(function)[1]
    if isinstance(function, type) or not accepts(getattr(function, "forward", function), 2):
        advice = f" Give an instance, as in {name}()." if isinstance(function, type) else ""
        raise InputError(f"{key} has to be callable as {name}(outputs, labels).{advice}")
    describer = Describer()
    digest = Snapshot().digest(function, describer)
    return OwnFunction(name, digest, function, _pickled(function, describer))


def _loaded(key: str, name: str) -> Any:
    if name.startswith("__main__:"):
        raise InputError(
            f"this study's {key}, {name}, was given in Python. Give it again there, or name it as "
            f"{key}=module:function."
        )
    if ":" not in name:
        others = ", or loss" if key == "metric" else ""
        raise InputError(f"{key}={name} has to be a function, named as module:function{others}")
    return imported(name)


def _pickled(function: Any, describer: Describer) -> bytes | str:
    """With the user's code and variables as they are now, which an import might not give."""
    modules = {variable.module for variable in describer.variables} & sys.modules.keys()
    with ExitStack() as by_value:
        for name in modules - cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(module := sys.modules[name])
            by_value.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            return bytes(cloudpickle.dumps(function))
        except Exception as error:  # the user's objects may refuse in any way
            return str(error)
