"""Tuned configurations by GPU and size bucket, and the JSON file that holds them."""

import json
import math
from pathlib import Path

import filelock
import triton

from tritensor.core.keys import Key, config_fields, distance, is_valid, make_config

FORMAT = 1

Entries = dict[Key, triton.Config | None]
"""None marks a bucket where nothing beat the heuristic."""

Table = dict[str, Entries]
"""By the GPU's name."""


class TableError(RuntimeError):
    """A table's file cannot be read or written."""


def read(path: Path) -> Table:
    try:
        document = json.loads(path.read_bytes())
        if document["format"] > FORMAT:
            raise TableError(
                f"{path} has format {document['format']}, from a newer tritensor than this one, "
                f"which reads format {FORMAT}"
            )
        return {
            gpu: dict(_parse_entry(*entry) for entry in entries.items())
            for gpu, entries in document["gpus"].items()
        }
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise TableError(f"cannot read {path}: {error}") from error
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise TableError(f"{path} is damaged: {error!r}") from error


def update(path: Path, gpu: str, entries: Entries) -> None:
    """Add entries to a file, keeping what other processes have put there."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(path.with_suffix(".lock")):
            table = read(path)
            table[gpu] = table.get(gpu, {}) | entries
            draft = path.with_suffix(".draft")
            draft.write_text(_format(table))
            draft.replace(path)
    except OSError as error:
        raise TableError(f"cannot write {path}: {error}") from error


def nearest(entries: Entries, key: Key) -> tuple[float, triton.Config | None]:
    """The configuration of the closest bucket in the key's family, and how far away that is."""
    if not entries:
        return math.inf, None
    gap, closest = min((distance(key, other), other) for other in entries)
    return gap, entries[closest]


def _parse_entry(text: str, fields: dict[str, int] | None) -> tuple[Key, triton.Config | None]:
    family, *sizes = text.split()
    key = Key(family, tuple(map(int, sizes)))
    if fields is None:
        return key, None
    if not is_valid(family, fields):
        raise ValueError(f"{fields} is not a configuration for {family}")
    return key, make_config(**fields)


def _format(table: Table) -> str:
    """JSON with one entry a line, so that a change of table reads well as a diff."""

    def lines(entries: Entries) -> str:
        return ",\n".join(
            f'  "{" ".join([key.family, *map(str, key.sizes)])}": '
            + json.dumps(config and config_fields(config))
            for key, config in sorted(entries.items())
        )

    gpus = ",\n".join(f" {json.dumps(gpu)}: {{\n{lines(table[gpu])}\n }}" for gpu in sorted(table))
    return f'{{"format": {FORMAT}, "gpus": {{\n{gpus}\n}}}}\n'
