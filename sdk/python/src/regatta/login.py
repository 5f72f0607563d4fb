"""Finds the server and the token, as the command line does."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path

import httpx

from .errors import Error

DEFAULT_URL = "http://127.0.0.1:8999"


@dataclass(frozen=True)
class Login:
    url: str
    token: str | None = field(repr=False)
    ca_file: str | None


@dataclass(frozen=True)
class _SavedLogins:
    current: str | None = None
    tokens: dict[str, str] = field(default_factory=dict)


def find_login() -> Login:
    """Uses REGATTA_URL and REGATTA_TOKEN, or else what a login has saved. A saved token goes only to its own server."""
    url = os.environ.get("REGATTA_URL")
    token = os.environ.get("REGATTA_TOKEN", "").strip()
    # With both variables set the file is not needed, so it does no harm if it is damaged.
    saved = _SavedLogins() if url and token else _saved_logins()
    url = _normalised(url or saved.current or DEFAULT_URL)
    # The HTTP client would refuse such a token too, but with the token in its message.
    if not (token.isascii() and token.isprintable()):
        raise Error("REGATTA_TOKEN holds characters that no token has")
    return Login(url, token or saved.tokens.get(url), os.environ.get("REGATTA_CA_FILE") or None)


def config_folder() -> Path:
    folder = Path(os.environ.get("XDG_CONFIG_HOME", ""))
    return folder if folder.is_absolute() else Path.home() / ".config"


def _saved_logins() -> _SavedLogins:
    path = config_folder() / "regatta" / "logins.json"
    try:
        saved = json.loads(path.read_bytes())
        return _SavedLogins(saved.get("current"), dict(saved.get("tokens", {})))
    except FileNotFoundError:
        return _SavedLogins()
    except (ValueError, TypeError, AttributeError) as error:
        raise Error(f"{path} is damaged; delete it and log in again") from error


def _normalised(text: str) -> str:
    message = f"`{text}` is not a server's URL; write it like {DEFAULT_URL}"
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL as error:
        raise Error(message) from error
    if url.scheme not in ("http", "https") or not url.host:
        raise Error(message)
    return str(url).rstrip("/")
