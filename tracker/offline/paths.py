"""Path templates, in which `{name}` expands to a video's file name without its extension."""

from pathlib import Path

NAME_PLACEHOLDER = "{name}"


def has_name_placeholder(path: Path) -> bool:
    return NAME_PLACEHOLDER in str(path)


def expand_name(path: Path, video: Path) -> Path:
    return Path(str(path).replace(NAME_PLACEHOLDER, video.absolute().stem))
