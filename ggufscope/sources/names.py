"""What kind of place a name points to. Nothing here imports a network library."""

import os
import re

STDIN = "-"
HUB = "hf://"
OLLAMA = "ollama://"
SHARD_NAME = re.compile(r"(?s)(?P<stem>.*)-(?P<number>[0-9]{5})-of-(?P<count>[0-9]{5})\.gguf")

# One letter would be a Windows drive.
_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://")
HUB_LINK = re.compile(r"(?i)(https?://)?(www\.)?(huggingface\.co|hf\.co)/")


def scheme(name: str | os.PathLike[str]) -> str | None:
    """`https`, `hf` and so on, or None for a path."""
    if not isinstance(name, str):
        return None
    if found := _SCHEME.match(name):
        return found[1].lower()
    # `hf.co/owner/repo:Q4_K_M`, as model pages write it for Ollama, unless it is a folder here.
    site = HUB_LINK.match(name)
    return "https" if site and not os.path.lexists(site[0]) else None


def is_remote(name: str | os.PathLike[str]) -> bool:
    return scheme(name) in ("http", "https", "hf")


def may_be_on_hub(name: str | os.PathLike[str]) -> bool:
    """True for an hf:// name, and for a link to Hugging Face or to the mirror in use."""
    if scheme(name) not in ("http", "https"):
        return scheme(name) == "hf"
    link, mirror = os.fspath(name), os.environ.get("HF_ENDPOINT", "").rstrip("/")
    return bool(HUB_LINK.match(link) or (mirror and link.startswith(f"{mirror}/")))


def display_name(name: str | os.PathLike[str]) -> str:
    """The name less a link's password and query, either of which may be a secret."""
    text = os.fspath(name)
    if scheme(name) in (None, "hf", "ollama"):
        return text
    return re.sub(r"(?<=://)[^/]*@", "", re.split("[?#]", text)[0], count=1)


def has_gguf_suffix(name: str) -> bool:
    return name.lower().endswith(".gguf")
