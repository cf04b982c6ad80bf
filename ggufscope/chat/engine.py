"""What the template engine of llama.cpp b9222 has. A test checks each list against it."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


STATEMENTS = _names("""
    if elif else endif for endfor break continue set endset macro endmacro call endcall
    filter endfilter generation endgeneration
""")
METHODS = _names("""
    abs append capitalize default dictsort endswith first float get indent int items join keys
    last length list lower lstrip map pop reject rejectattr replace reverse rsplit rstrip safe
    select selectattr slice sort split startswith string strip title tojson upper values
""")
"""Of all types together. Left out are those that only throw, or only take an undefined value."""
FILTERS = METHODS | {"trim"}
TESTS = _names("""
    boolean callable defined divisibleby eq equalto even false float ge greaterthan gt in integer
    iterable lessthan lower lt mapping ne none number odd sequence string test true undefined upper
""")
FUNCTIONS = _names("namespace raise_exception range strftime_now tojson")
ESCAPES = "bfnrtv'\"\\"
"""What may follow a backslash in a string."""
LATER = _names("""
    call count d dict format max min sameas sum unique // **x -x tojson(sort_keys=true)
""")
LATER_FORMS = ("is ", "map(")
"""What the current build has and b9222 lacks: by name, and by the start of the name."""
SPEECH_PREFIX = "tts_"
"""Of the functions that llama.cpp gives to the templates of speech models, which do not chat."""
VARIABLES = _names("""
    messages add_generation_prompt bos_token eos_token enable_thinking datetime date_string loop
""")
"""What a template is given in a plain chat."""
RERANK = "tokenizer.chat_template.rerank"
"""No Jinja: llama-server only puts texts in the places of its {query} and {document}."""

BUILT_IN = _names("""
    bailing bailing-think bailing2 chatglm3 chatglm4 chatml command-r deepseek deepseek-ocr
    deepseek2 deepseek3 exaone-moe exaone3 exaone4 falcon3 gemma gigachat glmedge gpt-oss granite
    granite-4.0 grok-2 hunyuan-dense hunyuan-moe hunyuan-ocr kimi-k2 llama2 llama2-sys
    llama2-sys-bos llama2-sys-strip llama3 llama4 megrez minicpm mistral-v1 mistral-v3
    mistral-v3-tekken mistral-v7 mistral-v7-tekken monarch openchat orion pangu-embedded phi3 phi4
    rwkv-world seed_oss smolvlm solar-open vicuna vicuna-orca yandex zephyr
""")
"""Names that a file may hold in place of a template. Only --no-jinja knows any but CHATML."""
CHATML = "chatml"
CHATML_SOURCE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
"""Gives the prompts that llama.cpp gives for that name, and for a file with no template."""
