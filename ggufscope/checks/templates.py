"""A model's chat templates and added tokens, read once for the rules that need them."""

from collections.abc import Iterator

from ggufscope.architectures import keys, spec_for
from ggufscope.chat import engine
from ggufscope.chat.gaps import Gap
from ggufscope.chat.prompts import DEFAULT, TOOL_USE
from ggufscope.chat.syntax import (
    MAX_TEMPLATE_CHARACTERS,
    MAX_TEMPLATES,
    Template,
    parse_template,
)
from ggufscope.chat.tokens import AddedTokens
from ggufscope.checks.review.review import not_reviewed, reviewed
from ggufscope.checks.rule import NOT_APPLICABLE, Outcome, Skipped
from ggufscope.checks.subject import Subject
from ggufscope.checks.vocabulary import no_vocabulary, vocabulary_of
from ggufscope.model.model import Kind
from ggufscope.model.tokenizer import chat_templates

TOO_LARGE = Skipped(
    f"there are more than {MAX_TEMPLATES} chat templates, or {MAX_TEMPLATE_CHARACTERS:,} characters"
)


def parsed_templates(subject: Subject) -> list[Template] | None:
    """None if there are too many, or they are too long."""
    sources = chat_templates(subject.model)
    if len(sources) > MAX_TEMPLATES or sum(map(len, sources.values())) > MAX_TEMPLATE_CHARACTERS:
        return None
    return [parse_template(key, source) for key, source in sources.items()]


def added_tokens(subject: Subject) -> AddedTokens:
    return AddedTokens(vocabulary_of(subject))


def unexamined(subject: Subject, needs_tokens: bool = True) -> Iterator[Outcome]:
    """Why a rule has no template to look at, or not all of them."""
    templates = subject.shared(parsed_templates)
    if subject.model.kind is Kind.HEADLESS:
        yield from not_reviewed(subject)
    elif templates is None:
        yield TOO_LARGE
    elif all(template.word for template in templates):
        yield NOT_APPLICABLE
    elif any(template.error for template in templates):
        yield Skipped("a chat template does not parse")
    elif needs_tokens and vocabulary_of(subject) is None:
        yield from no_vocabulary(subject)


def generates(subject: Subject) -> bool:
    """An embedding model may have a template too, and never has to stop."""
    review = reviewed(subject)
    embeds = review and (
        review.hparams[keys.POOLING_TYPE].value or not review.hparams[keys.CAUSAL].value
    )
    return subject.model.kind is Kind.MODEL and not embeds


def is_fatal(gap: Gap, template: Template, subject: Subject) -> bool:
    """Whether chat with the model is sure enough to abort on it."""
    if gap.reach == "branch" or gap.name in engine.LATER or template.key not in (DEFAULT, TOOL_USE):
        return False
    # The build whose engine is known cannot load a new architecture at all.
    spec = spec_for(subject.model.architecture)
    return gap.misspelt or gap.kind == "statement" or not (spec and spec.new)
