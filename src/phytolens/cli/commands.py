"""Each command's function with a signature for cyclopts, built on first access."""

import inspect
from annotationlib import Format
from collections.abc import Callable
from typing import Annotated, ForwardRef, TypeAliasType, Union, get_args, get_origin

from cyclopts import Parameter

import phytolens

_FLAG_NAMES = {"output": ["--output", "-o"], "from_": ["--from"]}


def __getattr__(name: str) -> Callable[..., object]:
    if name not in phytolens.__all__:
        raise AttributeError(name)
    function = getattr(phytolens, name)
    signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
    parameters = list(map(_annotate_parameter, signature.parameters.values()))

    def run_command(*arguments: object, **keywords: object) -> object:
        return function(*arguments, **keywords)

    run_command.__doc__ = function.__doc__
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    vars(run_command)["__signature__"] = inspect.Signature(parameters)
    return run_command


def _annotate_parameter(parameter: inspect.Parameter) -> inspect.Parameter:
    flag = Parameter(name=_FLAG_NAMES.get(parameter.name))
    return parameter.replace(annotation=Annotated[_get_argument_type(parameter.annotation), flag])


def _get_argument_type(annotation: object) -> object:
    """Drop the union members that only a Python caller can pass, such as a loaded model."""
    members = _flatten_union(annotation)
    if list[str] in members:
        return list[str] | None
    if any(member is str or isinstance(member, ForwardRef) for member in members):
        return str | None if type(None) in members else str
    return Union[*members]


def _flatten_union(annotation: object) -> list[object]:
    if isinstance(annotation, TypeAliasType):
        return _flatten_union(annotation.__value__)
    if get_origin(annotation) is Annotated:
        return _flatten_union(get_args(annotation)[0])
    if get_origin(annotation) is Union:
        return [member for part in get_args(annotation) for member in _flatten_union(part)]
    return [annotation]
