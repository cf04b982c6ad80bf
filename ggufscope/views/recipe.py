"""`recipe` as a command to paste, with its notes, and as JSON."""

from collections.abc import Iterator
from typing import Any

from ggufscope.analysis.quantizing.recipe import QuantRecipe
from ggufscope.render.document import Bullets, CodeBlock, Document
from ggufscope.render.escape import visible
from ggufscope.text import plural, shorten

_CONTINUED = " \\\n  "


def recipe_script(recipe: QuantRecipe) -> Document:
    """The notes are comments, so that the whole output can be run."""
    comments = "".join(f"# {visible(note)}\n" for note in _notes(recipe))
    return [CodeBlock(comments + recipe.command(_CONTINUED), "sh")]


def recipe_document(recipe: QuantRecipe) -> Document:
    return [CodeBlock(recipe.command(_CONTINUED), "sh"), Bullets(list(_notes(recipe)))]


def recipe_json(recipe: QuantRecipe) -> dict[str, Any]:
    return {
        "source": recipe.source,
        "ok": recipe.ok,
        "base_type": recipe.base_type,
        "arguments": recipe.arguments,
        "command": recipe.command(),
        "imatrix": recipe.imatrix,
        "imatrix_required": recipe.imatrix_required,
        "build": recipe.build,
        "notes": recipe.notes,
        "problems": recipe.problems,
    }


def _notes(recipe: QuantRecipe) -> Iterator[str]:
    yield f"For llama.cpp {recipe.build}. input.gguf is the model before it was quantized."
    if made := recipe.imatrix:
        chunks = f"{plural(made.chunks, 'chunk')} of " if made.chunks else ""
        origin = f", from {chunks}{shorten(made.dataset, 200)}" if made.dataset else ""
        yield f"Importance matrix: {shorten(made.file or 'not named', 200)}{origin}."
    yield from recipe.notes
    yield from (f"{problem.code}: {problem.message}." for problem in recipe.problems)
