"""Text as HTML."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from html import escape

from ggufscope.render.document import Span, Text, spans
from ggufscope.render.escape import url, visible

# Most text is numbers, names and words, which need no escaping.
_needs_escaping = re.compile(r"[^ !#-%(-;=?-~]").search
# A tensor's name, or many folded into one, as in `blk.{0-29}.ffn_up.weight`.
_NAME = re.compile(r"([\w./-]+)(?:\{(\d{1,9})[^{}]{0,60}\}([\w./-]*))?")
# In a table, longer code may break anywhere.
_LONG_CODE = 24


def safe(text: str) -> str:
    """For an element's content or a quoted attribute."""
    return escape(visible(text)) if _needs_escaping(text) else text


def plain(text: Text) -> str:
    """Without its markup."""
    return "".join(safe(span.text) for span in spans(text))


def inline(text: Text, linked: bool) -> str:
    """Without `linked`, links to anchors are left out."""
    if not isinstance(text, Span):
        return safe(text) if isinstance(text, str) else "".join(inline(t, linked) for t in text)
    shown = safe(text.text)
    if text.code:
        opening = '<code class="long">' if len(text.text) > _LONG_CODE else "<code>"
        shown = f"{opening}{shown}</code>"
    if text.tone:
        shown = f'<span class="{text.tone}">{shown}</span>'
    if text.path or (text.link and linked):
        return f'<a href="{url(text.link, text.path)}">{shown}</a>'
    return shown


def with_tensor_links(text: Text, anchors: Mapping[str, str]) -> Text:
    """Each tensor that the text names links to its row; a folded name, to its first tensor's."""
    if not anchors:
        return text
    return tuple(piece for span in spans(text) for piece in _split_at_tensors(span, anchors))


def _split_at_tensors(span: Span, anchors: Mapping[str, str]) -> Iterator[Span]:
    done = 0
    for found in () if span.link or span.path else _NAME.finditer(span.text):
        name = "".join(found.groups("")).rstrip(".")
        # A name without a dot could be any word of the sentence.
        if name in anchors and ("." in name or span.code):
            shown = found[0].rstrip(".")
            if found.start() > done:
                yield replace(span, text=span.text[done : found.start()])
            yield replace(span, text=shown, link=anchors[name])
            done = found.start() + len(shown)
    if done < len(span.text):
        yield replace(span, text=span.text[done:])
