"""Parsing of SOURCE, and redaction of its secrets."""

import os
import re
import shlex
import shutil
from pathlib import Path
from typing import Literal, NamedTuple

from mlda_engine.errors import InputError

COMMAND_PREFIX = "exec:"
STANDARD_INPUT = "-"
DEVICE_LINKS = Path("/dev/v4l")

_LOGIN = re.compile(r"(?<=://)\S*@")
_QUERY = re.compile(r"(://[^\s?]*\?)\S+")
_NAMED_SECRET = re.compile(
    r"""((?:^|[\s/&;_-])(?:pass\w*|pwd?|token|secret|key|auth\w*)=|--pass\w*\s+)("[^"]*"|'[^']*'|\S+)""", re.IGNORECASE
)
_SECRET_OPTION = re.compile("pass|pwd|token|secret|key|auth|header|cookie", re.IGNORECASE)


class Source(NamedTuple):
    kind: Literal["camera", "stream", "command", "pipe", "file"]
    target: str

    @property
    def live(self) -> bool:
        return self.kind != "file"

    @property
    def reconnects(self) -> bool:
        """Whether opening it again can end a stall. A pipe would lose its writer, and a file its position."""
        return self.kind in ("camera", "stream", "command")

    def resolve_stable_name(self) -> Source:
        """A camera under the udev name that it keeps when it comes back as another /dev/videoN."""
        if self.kind != "camera" or Path(self.target).is_symlink():
            return self
        links = (link for directory in ("by-id", "by-path") for link in sorted((DEVICE_LINKS / directory).glob("*")))
        return next((Source("camera", str(link)) for link in links if link.resolve() == Path(self.target)), self)

    def __str__(self) -> str:
        return redact_secrets(self.target)


def parse_source(text: str | int | None) -> Source:
    """Rejects a source that can never work. An absent camera or stream is accepted, since it may appear later."""
    if text is None:
        raise InputError("name a SOURCE, or set `source` in the --config file")
    text = str(text)
    if text.startswith(COMMAND_PREFIX):
        return _parse_command(text.removeprefix(COMMAND_PREFIX))
    text = text.removeprefix("file://")  # FFmpeg would read it as a stream, and a recording would pass for live
    if "://" in text:
        return Source("stream", text)
    if text.isdecimal() and not Path(text).exists():
        return Source("camera", f"/dev/video{int(text)}")
    if text in (STANDARD_INPUT, "/dev/stdin"):
        if os.isatty(0):
            raise InputError("standard input is a terminal; pipe video into it, or name another SOURCE")
        if Path("/dev/stdin").is_file():  # it would be read at full speed and labelled live
            raise InputError("standard input is a stored file; name the file as SOURCE, which plays it in real time")
        return Source("pipe", STANDARD_INPUT)
    path = Path(text)
    if path.is_fifo():
        return Source("pipe", text)
    if path.is_char_device() or (text.startswith("/dev/") and not text.startswith("/dev/shm/")):
        return Source("camera", text)
    validate_path_exists(path)
    return Source("stream" if path.suffix == ".sdp" else "file", text)


def validate_path_exists(path: Path) -> None:
    """Names the cause, where `Path.exists` would report an inaccessible directory as a missing file."""
    try:
        path.stat()
    except OSError as error:
        cause = "no such file or directory" if isinstance(error, FileNotFoundError) else error.strerror
        raise InputError(f"{redact_secrets(str(path))}: {cause}") from None


def is_recording(path: Path) -> bool:
    return path.suffix.lower() == ".mcap"


def redact_secrets(text: str) -> str:
    """For logs, the wire and recordings."""
    return _NAMED_SECRET.sub(r"\1***", _QUERY.sub(r"\1***", _LOGIN.sub("***@", text)))


def redact_options(options: dict[str, str]) -> dict[str, str]:
    return {name: "***" if _SECRET_OPTION.search(name) else redact_secrets(value) for name, value in options.items()}


def _parse_command(command_line: str) -> Source:
    try:
        program = (shlex.split(command_line) or [""])[0]
    except ValueError as error:
        raise InputError(f"the command after {COMMAND_PREFIX} cannot be split into words: {error}") from None
    if not shutil.which(program):
        raise InputError(f"{COMMAND_PREFIX}{program}: no such program")
    return Source("command", command_line)
