"""Parsers for untrusted JSON, XML and YAML, with size limits and line numbers in errors."""

import json
import re
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import yaml
from defusedxml import DefusedXmlException, ElementTree

from phytolens.core.errors import InputError
from phytolens.formats.text import check_text_size, read_text

type JsonObject = dict[str, Any]
"""A parsed object whose members are not yet validated."""

MAX_XML_BYTES = 64 << 20
MAX_YAML_BYTES = 1 << 20
_TOO_DEEP = "it is nested too deeply to be a label file."


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        message = f"{path}:{error.lineno}: not valid JSON ({error.msg}). Export it again."
        raise InputError(message) from None
    except ValueError:
        raise InputError(f"{path}: an integer has too many digits.") from None
    except RecursionError:
        raise InputError(f"{path}: {_TOO_DEEP}") from None


def write_json(path: Path, document: object, indent: int | None = None) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document, indent=indent) + "\n", encoding="utf-8")


def read_xml(path: Path) -> Element:
    check_text_size(path, MAX_XML_BYTES)
    try:
        return ElementTree.fromstring(path.read_bytes().lstrip(b" \t\r\n"))
    except DefusedXmlException:
        raise InputError(f"{path}: XML entity declarations are not allowed.") from None
    except ElementTree.ParseError as error:
        message = f"{path}:{error.position[0]}: not valid XML ({error}). Save it again as UTF-8."
        raise InputError(message) from None
    except (LookupError, ValueError) as error:
        raise InputError(f"{path}: not readable XML ({error}). Save it as UTF-8.") from None


def read_yaml(path: Path) -> Any:
    """Parse every scalar as a string, so a class called `no` keeps its name."""
    try:
        return yaml.load(read_text(path, limit=MAX_YAML_BYTES), yaml.BaseLoader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        location = f"{path}:{mark.line + 1}" if mark else path
        problem = getattr(error, "problem", "a character that is not allowed")
        raise InputError(f"{location}: not valid YAML ({problem}). Correct it.") from None
    except RecursionError:
        raise InputError(f"{path}: {_TOO_DEEP}") from None


def file_matches(path: Path, pattern: bytes, byte_count: int = 1 << 16) -> bool:
    """Return whether the regex `pattern` occurs in the first or last `byte_count` bytes."""
    with path.open("rb") as file:
        ends = file.read(byte_count)
        if len(ends) == byte_count:
            file.seek(-byte_count, 2)
            ends += file.read()
    # Dropping NUL bytes lets a UTF-16 file reach its reader, which reports the encoding.
    return bool(re.search(pattern, ends.replace(b"\0", b"")))
