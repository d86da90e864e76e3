"""Output files that never overwrite an input, nor an existing output when the run fails."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from mlda_engine.errors import InputError


def validate_output_paths(inputs: Iterable[Path | None], outputs: Iterable[Path | None]) -> None:
    """Raise if an output is an input under any of its names, is another output, or cannot be written."""
    used_paths = {_get_file_identity(path): f"the input {path}" for path in inputs if path is not None}
    for path in filter(None, outputs):
        if path.exists() and not path.is_file():
            raise InputError(f"cannot write {path}: it is not a regular file")
        directory = next(parent for parent in path.resolve().parents if parent.exists())
        if not (directory.is_dir() and os.access(directory, os.W_OK)):
            raise InputError(f"cannot write {path}: {directory} is not a writable directory")
        if (identity := _get_file_identity(path)) in used_paths:
            raise InputError(f"writing {path} would overwrite {used_paths[identity]}: choose another name")
        used_paths[identity] = "another output of this run"


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` only if the block succeeds."""
    target = path.resolve()
    temporary_path = target.with_name(f".partial-{secrets.token_hex(4)}{path.suffix}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary_path.touch()
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
    try:
        yield temporary_path
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)


def _get_file_identity(path: Path) -> object:
    if not path.exists():
        return os.path.realpath(path)
    status = path.stat()
    return status.st_dev, status.st_ino
