"""Validation of the options that jobs share."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Iterable
from functools import cache, wraps
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, Union, get_args, get_origin

from annotated_types import Gt, Interval

from phytolens.core.errors import InputError, format_option

if TYPE_CHECKING:
    from pydantic import TypeAdapter

FiniteNumber = Annotated[float, Interval()]
PositiveNumber = Annotated[float, Gt(0)]
PositiveInteger = Annotated[int, Gt(0)]
Fraction = Annotated[float, Interval(ge=0, le=1)]


def validate_options[**Parameters, Result](
    function: Callable[Parameters, Result],
) -> Callable[Parameters, Result]:
    """Validate the arguments whose annotation is `Literal` or `Annotated`, or that or None.

    An invalid value, NaN and infinity included, raises an `InputError` that names the option.
    """
    signature = inspect.signature(function, annotation_format=Format.FORWARDREF)

    @wraps(function)
    def call_validated(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        bound = signature.bind(*arguments, **keywords)
        for name, value in bound.arguments.items():
            parameter = signature.parameters[name]
            if value is not parameter.default and _is_constrained(parameter.annotation):
                bound.arguments[name] = _validate_option(name, value, parameter.annotation)
        return function(*bound.args, **bound.kwargs)

    return call_validated


def _is_constrained(annotation: object) -> bool:
    members = get_args(annotation) if get_origin(annotation) is Union else (annotation,)
    return all(
        get_origin(member) in (Annotated, Literal) or member is type(None) for member in members
    )


@cache
def _build_adapter(annotation: type) -> TypeAdapter[object]:
    # Imported here, so that a run with default options does not load pydantic.
    from pydantic import ConfigDict, TypeAdapter

    return TypeAdapter(annotation, config=ConfigDict(allow_inf_nan=False))


def _validate_option(name: str, value: object, annotation: type) -> object:
    from pydantic import ValidationError

    try:
        return _build_adapter(annotation).validate_python(value)
    except ValidationError as error:
        requirement = error.errors()[0]["msg"].removeprefix("Input ")
        raise InputError(f"Invalid {format_option(name, value)}: it {requirement}.") from None


def flatten_inputs(inputs: Iterable[str | Path | Iterable[str | Path]]) -> list[Path]:
    """Return the paths in `inputs`, whose items are paths or iterables of paths."""
    paths: list[Path] = []
    for item in inputs:
        paths += [Path(item)] if isinstance(item, str | PathLike) else map(Path, item)
    if not paths:
        raise InputError("Give at least one input file or directory.")
    return paths
