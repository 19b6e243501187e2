"""Faults in label files, each with its file and line."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from phytolens.core.errors import InputError
from phytolens.core.sample import Fault


class FatalFault(Fault):
    """A fault that cannot be repaired. `check` lists it, and other commands raise an error."""

    @classmethod
    def from_error(cls, error: InputError, path: Path) -> FatalFault:
        """Convert an error, whose message may already start with the path and line."""
        match = re.match(rf"{re.escape(str(path))}(?::(\d+))?:? ", str(error))
        if not match:
            return cls(path, str(error))
        return cls(path, str(error)[match.end() :], int(match[1]) if match[1] else None)


@dataclass(eq=False)
class LabelFile:
    """A label file, which maps item numbers to line numbers on demand.

    Without `item_name`, an item's number is its line number. Otherwise items count from 1, and
    the regex `marker` matches once for each item.
    """

    path: Path
    item_name: str = ""
    marker: bytes = b""

    def make_fault(self, item: int | None, message: str, fault_type: type[Fault] = Fault) -> Fault:
        if item is None or not self.item_name:
            return fault_type(self.path, message, item)
        line = self._item_lines[item - 1] if self.marker and item <= len(self._item_lines) else None
        return fault_type(self.path, f"{self.item_name} {item}: {message}", line)

    @cached_property
    def _item_lines(self) -> list[int]:
        content, lines = self.path.read_bytes(), []
        line, position = 1, 0
        for match in re.finditer(self.marker, content):
            line += content.count(b"\n", position, match.start())
            position = match.start()
            lines.append(line)
        return lines


@contextmanager
def collect_faults(faults: list[Fault], file: LabelFile, item: int | None = None) -> Iterator[None]:
    """Append any error from reading a file, or one of its items, to `faults`, and continue."""
    try:
        yield
    except InputError as error:
        fault = FatalFault.from_error(error, file.path)
        faults.append(fault if fault.line else file.make_fault(item, fault.message, FatalFault))
    except KeyError as error:
        faults.append(file.make_fault(item, f"{error} is missing. Add it.", FatalFault))
    except OSError as error:
        faults.append(file.make_fault(item, f"cannot be read ({error}).", FatalFault))
    except (TypeError, ValueError, IndexError, AttributeError, OverflowError) as error:
        message = f"invalid value ({str(error)[:200]}). Correct it."
        faults.append(file.make_fault(item, message, FatalFault))
