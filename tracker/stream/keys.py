"""CURVE keys, in the certificate files that pyzmq and CZMQ read."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import zmq
from zmq.utils import z85

from mlda_engine.errors import InputError

if TYPE_CHECKING:
    from zmq.auth.thread import ThreadAuthenticator

KEY_LENGTH = 40


def create_key_pair(stem: Path) -> tuple[Path, Path]:
    """Write STEM.key and STEM.key_secret. Raises InputError if either exists."""
    files = Path(f"{stem}.key"), Path(f"{stem}.key_secret")
    for file in files:
        if file.exists():
            raise InputError(f"{file} already exists")
    public, secret = (key.decode() for key in zmq.curve_keypair())
    text = f'metadata\ncurve\n    public-key = "{public}"\n'
    stem.parent.mkdir(parents=True, exist_ok=True)
    for file, mode, content in (files[1], 0o600, f'{text}    secret-key = "{secret}"\n'), (files[0], 0o644, text):
        with os.fdopen(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "w") as output:
            output.write(content)
    return files


def read_public_key(file: Path | str) -> bytes:
    return _read_certificate(file)[0]


def read_key_pair(file: Path | str) -> tuple[bytes, bytes]:
    public, secret = _read_certificate(file)
    if secret is None:
        raise InputError(f"{file} holds no secret key; that is in the .key_secret file")
    return public, secret


def read_allowed_keys(directory: Path) -> set[bytes]:
    allowed = {read_public_key(file) for file in directory.glob("*.key")}
    if not allowed:
        raise InputError(f"{directory} is not a directory with .key files, so no client could connect")
    return allowed


def start_authenticator(allowed: set[bytes], context: zmq.Context) -> ThreadAuthenticator:
    """Without this, CURVE encrypts but accepts any client key."""
    from zmq.auth.thread import ThreadAuthenticator

    class AllowlistProvider:
        def callback(self, domain: str, key: bytes) -> bool:
            return key in allowed

    authenticator = ThreadAuthenticator(context)
    authenticator.configure_curve_callback(credentials_provider=AllowlistProvider())
    authenticator.start()
    return authenticator


def _read_certificate(file: Path | str) -> tuple[bytes, bytes | None]:
    from zmq.auth.certs import load_certificate

    try:
        pair = load_certificate(file)
    except OSError, ValueError, IndexError:
        raise InputError(f"{file}: not a readable key file") from None
    if any(key is not None and (len(key) != KEY_LENGTH or set(key) - set(z85.Z85CHARS)) for key in pair):
        raise InputError(f"{file}: the key is not {KEY_LENGTH} Z85 characters")
    return pair
