"""Writes a document as one HTML page that loads nothing from outside, or as a fragment."""

import base64
import hashlib
import io
from collections.abc import Iterator
from importlib.resources import files

from ggufscope.render.document import Heading, Page
from ggufscope.render.escape import no_ci_commands
from ggufscope.render.html_blocks import BlockWriter, column_labels
from ggufscope.render.html_text import plain
from ggufscope.version import __version__

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def html(page: Page) -> str:
    """The page's first heading is its title."""
    return "".join(_pieces(page))


def html_bytes(page: Page) -> bytes:
    """The same in UTF-8, holding no second copy of a long page."""
    out = io.BytesIO()
    out.writelines(map(str.encode, _pieces(page)))
    return out.getvalue()


def fragment(document: Page) -> str:
    """For a notebook's `_repr_html_`: no script, no ids, and no style that reaches outside it."""
    body = "".join(_body(document, linked=False))
    # The other two classes keep MathJax from reading a template's dollar signs as a formula.
    return (
        '<div class="ggufscope tex2jax_ignore mathjax_ignore">'
        f"<style>{_asset('fragment.css')}</style>\n{body}</div>"
    )


def _body(page: Page, *, linked: bool) -> Iterator[str]:
    for piece in BlockWriter(page, linked=linked).pieces():
        yield no_ci_commands(piece, "&#{};")


def _pieces(page: Page) -> Iterator[str]:
    title = next((block.text for block in page if isinstance(block, Heading)), "ggufscope")
    script = _asset("page.js")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"{_POLICY}; script-src 'sha256-{digest}'"
    yield f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>{no_ci_commands(plain(title), "&#{};")}</title>
<style>{_asset("page.css")}{column_labels(page)}</style>
</head>
<body>
<main>
"""
    yield from _body(page, linked=True)
    yield f"""</main>
<footer>Made by ggufscope {__version__}</footer>
<script>{script}</script>
</body>
</html>
"""


def _asset(name: str) -> str:
    return (files("ggufscope.render") / name).read_text(encoding="utf-8")
