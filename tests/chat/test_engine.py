"""What llama.cpp's template engine lacks, and that the lists of it are the program's."""

import pytest
from jinja2.defaults import DEFAULT_FILTERS, DEFAULT_NAMESPACE, DEFAULT_TESTS

from ggufscope.chat import engine
from ggufscope.chat.lint import unsupported_features
from ggufscope.chat.parse import parse_template
from tests.support.chat import RefusedError, ask_engine, engine_tables

LACKING = {
    "{% do [].append(1) %}": ("do", "parsing"),
    "{% raw %}{{ a }}{% endraw %}": ("raw", "parsing"),
    "{% with a = 1 %}{% endwith %}": ("with", "parsing"),
    "{% include 'a' %}": ("include", "parsing"),
    "{% import 'a' as b %}": ("import", "parsing"),
    "{% block a %}{% endblock %}": ("block", "parsing"),
    "{% print 1 %}": ("print", "parsing"),
    "{% if tools %}{% do 1 %}{% endif %}": ("do", "parsing"),
    "{% for a in [1] recursive %}{% endfor %}": ("for … recursive", "parsing"),
    "{% filter upper | lower %}a{% endfilter %}": ("filter a | b", "parsing"),
    "{%+ if true %}{% endif %}": ("{%+", "parsing"),
    "{% if true: %}{% endif %}": (": %}", "parsing"),
    "{{ 7 // 2 }}": ("//", "parsing"),
    "{{ 7 ** 2 }}": ("**", "parsing"),
    "{{ namespace(**{'a': 1}) }}": ("**x", "parsing"),
    "{% set n = 1 %}{{ messages[-n] }}": ("-x", "parsing"),
    "{{ 4 is divisibleby 2 }}": ("is divisibleby 2", "parsing"),
    "{{ 4 is not in [2] }}": ("is in [", "parsing"),
    "{{ '\\u00e9' }}": ("\\u", "parsing"),
    "{{ 1e3 }}": ("1e3", "parsing"),
    "{{ 'a', 'b' }}": ("a, b", "parsing"),
    "{{ 'a' + + 'b' }}": ("+x", "parsing"),
    "{{ (1,) }}": ("(x,)", "parsing"),
    "{% break %}": ("break outside a loop", "chat"),
    "{% continue %}": ("continue outside a loop", "chat"),
    "{{ 'a' | wordwrap }}": ("wordwrap", "chat"),
    "{{ 'a' | trmi }}": ("trmi", "chat"),
    "{{ [1] | unique }}": ("unique", "chat"),
    "{{ [1] | map('string') }}": ("map('string')", "chat"),
    "{{ {} | tojson(sort_keys=true) }}": ("tojson(sort_keys=true)", "chat"),
    "{{ 1 is le(2) }}": ("le", "chat"),
    "{{ messages | selectattr('role', '==', 'user') }}": ("==", "chat"),
    "{{ dict(a=1) }}": ("dict", "chat"),
    "{{ 'a'.find('a') }}": ("find", "chat"),
    "{{ ','.join(['a']) }}": ("str.join", "chat"),
    "{{ '%s' % 1 }}": ("str % x", "chat"),
    "{% set a | upper %}a{% endset %}": ("set x | filter", "chat"),
    "{% macro f() %}{{ caller() }}{% endmacro %}{% call f() %}{% endcall %}": ("call", "chat"),
    "{% macro f(a) %}{{ a | center }}{% endmacro %}{{ f('a') }}": ("center", "chat"),
    "{% if not tools %}{{ 'a' | center }}{% endif %}": ("center", "chat"),
    "{% macro f(a) %}{{ a | center }}{% endmacro %}": ("center", "branch"),
    "{% if style is defined %}{{ 'a' | center }}{% endif %}": ("center", "branch"),
    "{{ style and style | center }}": ("center", "branch"),
    "{{ 'a' if messages[0].content is string else 'a' | center }}": ("center", "branch"),
    "{% if messages[0].role == 'image' %}{{ 'a' | center }}{% endif %}": ("center", "branch"),
}
PRESENT = [
    "{% for m in messages %}{% if loop.last %}{% break %}{% endif %}{% continue %}{% endfor %}",
    "{% set a, b = 1, 2 %}{% for k, v in {'a': (1, 2), 'b': [1, 2]}.items() %}{% endfor %}",
    "{%- generation -%}a{%- endgeneration -%}",
    "{% filter upper %}a{% endfilter %}{% set a %}b{% endset %}",
    "{{ messages[-1].content[::-1] | trim }}{{ 1 - -1.5 }}{{ 'a' 'b' * 2 }}",
    "{{ '\\n\\t\\\\u\\'' }}a \\u // ** {# {% do 1 %} #}",
    "{{ 1 is not string and 2 is divisibleby(2) or (1 if 1 is odd else 0) }}",
    "{% set a = [] %}{% set _ = a.append(1) %}{{ a.pop() }}{{ {'a': 1}.get('a') }}",
    "{{ messages | selectattr('role', 'equalto', 'user') | map(attribute='role') | join(', ') }}",
    "{% macro f(a, b=1) %}{{ a }}{% endmacro %}{{ f(1) }}{{ strftime_now('%Y') }}",
]


def features(source):
    template = parse_template("key", source)
    assert not template.error
    return unsupported_features(template)


def failure(source, request="jinja"):
    try:
        ask_engine(request, source)
    except RefusedError as error:
        return str(error) or "refused"
    return ""


@pytest.mark.parametrize("source", LACKING)
def test_a_lacking_feature_is_found_in_its_line(source):
    assert [(g.name, g.reach, g.line) for g in features(f"a\n\n{source}")] == [
        (*LACKING[source], 3)
    ]


@pytest.mark.parametrize("source", PRESENT)
def test_what_the_engine_has_is_not_reported(source):
    assert features(source) == []


@pytest.mark.llama
@pytest.mark.parametrize("source", [*LACKING, *PRESENT])
def test_llama_cpp_fails_where_a_lacking_feature_says(source):
    reach = LACKING.get(source, (None, "branch"))[1]
    assert bool(failure(source, "parse")) == (reach == "parsing")
    assert bool(failure(source)) == (reach != "branch")


def is_there(sources):
    lacking = ("Unknown (built-in) filter", "Unknown test", "NotImplemented", "not a function")
    return any(not any(sign in failure(source) for sign in lacking) for source in sources)


@pytest.mark.llama
def test_the_lists_are_the_programs():
    tables = engine_tables()
    assert tables.pop("templates") == engine.BUILT_IN
    functions = tables.pop("global")
    tests = {name.removeprefix("test_is_") for name in functions if name.startswith("test_is_")}
    assert {name for name in functions if not name.startswith("test_is_")} == engine.FUNCTIONS
    assert set(DEFAULT_NAMESPACE) & engine.FUNCTIONS == {"range", "namespace"}
    tests |= set(filter(str.isidentifier, DEFAULT_TESTS))
    assert {n for n in tests if is_there([f"{{{{ 'a' is {n}('a') }}}}"])} == engine.TESTS
    # The table of an object's methods cannot be read without an object.
    names = {*DEFAULT_FILTERS, *dir(dict), *dir(list), *dir(str)}.union(*tables.values())
    names = {name for name in names if not name.startswith("_")}
    values = ("'a'", "[1]", "{'a': 1}", "(1)", "true")
    assert {n for n in names if is_there(f"{{{{ {v} | {n} }}}}" for v in values)} == engine.FILTERS
    assert {n for n in names if is_there(f"{{{{ {v}.{n}() }}}}" for v in values)} == engine.METHODS


@pytest.mark.llama
def test_the_escapes_are_the_programs():
    read = {c for c in map(chr, range(33, 127)) if not failure(f"{{{{ '\\{c}' }}}}", "parse")}
    assert read == set(engine.ESCAPES)


@pytest.mark.llama
def test_only_chatml_is_a_name_to_the_jinja_engine():
    assert ask_engine("jinja", engine.CHATML) == ask_engine("jinja", engine.CHATML_SOURCE)
    for word in ("chatlm", "chat_template.jinja", "llama3"):
        assert ask_engine("jinja", word) == word
    assert "<|eot_id|>" in ask_engine("legacy", "llama3")
    assert failure("chatlm", "legacy")
