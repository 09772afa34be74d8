"""What a training function's source calls its figure, which may show that it is a loss."""

import ast
import inspect
import textwrap
from collections.abc import Callable, Iterator
from typing import Any

KEEP_DIRECTION = ("float", "round", "min", "max", "sum", "mean", "fmean", "exp", "sqrt", "Score")
"""Functions that rise with their argument. Another's arguments say nothing of its result."""
MINUS = "-"


def names_of_figure(function: Callable[..., Any]) -> Iterator[list[str]]:
    """The names in what it returns or yields, then in what those are made of, and so on.

    The trail leads into the functions of its own module. It ends where a sign may be changed.
    """
    level, made_of = _read(function)
    helpers = dict(getattr(function, "__globals__", {}))
    while (names := [name for each in level for name in _names(each)]) and MINUS not in names:
        yield names
        level = [value for name in names for value in made_of.pop(name, ())]
        for helper in (helpers.pop(name, None) for name in names):
            if inspect.isfunction(helper) and helper.__module__ == function.__module__:
                results, own = _read(helper)
                level, made_of = level + results, made_of | own


def _read(function: Callable[..., Any]) -> tuple[list[ast.AST], dict[str, list[ast.AST]]]:
    """Its results, and the values that it gives each variable."""
    results: list[ast.AST] = []
    made_of: dict[str, list[ast.AST]] = {}
    try:
        source = inspect.getsource(
            function if inspect.isroutine(function) else type(function).__call__
        )
        (definition,) = ast.parse(textwrap.dedent(source)).body
    except (OSError, TypeError, SyntaxError, ValueError):  # as for one that was typed at a prompt
        return results, made_of
    for node in _own_nodes(definition):
        match node:
            case ast.Return(value) | ast.Yield(value) | ast.YieldFrom(value) if value:
                results.append(value)
            case ast.Assign([target, *_], value) | ast.AugAssign(target, ast.Add(), value):
                made_of.setdefault(ast.unparse(target), []).append(value)
    return results, made_of


def _own_nodes(parent: ast.AST) -> Iterator[ast.AST]:
    """Without inner definitions, such as a `training_step` that returns its loss."""
    for node in ast.iter_child_nodes(parent):
        if not isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield from (node, *_own_nodes(node))


def _names(node: ast.AST) -> list[str]:
    match node:
        case ast.Name(name) | ast.Constant(str(name)):
            return [name]
        case ast.UnaryOp() | ast.BinOp(op=ast.Sub()) | ast.BinOp(ast.Constant(), ast.Div()):
            return [MINUS]
        case ast.Attribute(owner, name) | ast.Subscript(owner, ast.Constant(str(name))):
            return [name, *_names(owner)]
        case ast.Subscript(owner):
            return _names(owner)
        case ast.Call(function, arguments):
            names = _names(function)
            inner = arguments if any(name in KEEP_DIRECTION for name in names[:1]) else []
            return names + [name for each in inner for name in _names(each)]
    return [name for child in ast.iter_child_nodes(node) for name in _names(child)]
