"""Chat templates in the manners of the main families, and the tokens that they need."""

ADDED = ["<|im_start|>", "<|user|>", "<|assistant|>", "<|system|>", "<|done|>", "[DONE]"]
PROMPT = "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"


def turns(end="<|im_end|>", text="m.content", prompt=PROMPT):
    turn = f"{{{{ '<|im_start|>' + m.role + '\\n' + {text} + '{end}\\n' }}}}"
    return f"{{% for m in messages %}}{turn}{{% endfor %}}{prompt}"


NO_ENDS = (
    "{% for m in messages %}<|{{ m.role }}|>\n{{ m.content }}{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>\n{% endif %}"
)
BRACKETS = (
    "{{ bos_token }}{% for m in messages %}"
    "{% if m.role == 'assistant' %} {{ m.content + eos_token }}"
    "{% else %}[INST] {{ m['content'] | trim }} [/INST]{% endif %}{% endfor %}"
)
TOOLS = """\
{#- A comment, and blocks that are indented. -#}
{%- macro describe(tool, indent=2) -%}
    {{ tool.name }}: {{ tool.parameters | tojson(indent=indent) }}
    {% for key, value in tool.parameters.properties.items() if key != 'return' %}
  - {{ key | upper }} ({{ value['type'] }}){{ ',' if not loop.last }}
    {% endfor %}
{%- endmacro %}
{%- set state = namespace(last=-1) %}
{%- for m in messages[::-1] %}
    {%- if m.role == 'user' %}
        {%- set state.last = messages | length - loop.index %}
        {%- break %}
    {%- endif %}
{%- endfor %}
{%- if tools %}
    {%- set listed %}{% for tool in tools %}{{ describe(tool.function) }}{% endfor %}{% endset %}
    {{- '<|im_start|>tools é<&>\\n' ~ listed }}
    {{- tools | map(attribute='type') | join('/') }}<|im_end|>
{% endif %}
{%- for m in messages %}
    {{- '<|im_start|>' + m['role'] + '\\n' }}
    {%- if m.role == 'assistant' %}
        {%- generation %}
            {%- if loop.index0 > state.last and m.get('reasoning_content') %}
                {{- '<think>' + m.reasoning_content.strip() + '</think>' }}
            {%- endif %}
            {{- m.content.split('</think>')[-1].lstrip('\\n') }}
            {%- for call in m.tool_calls or [] %}
                {{- '<call>' + call.function.name + call.function.arguments | tojson + '</call>' }}
            {%- endfor %}
        {%- endgeneration %}
    {%- elif m.content is string and not m.content.startswith('<') %}
        {{- m.content }}
    {%- endif %}
    {{- '<|im_end|>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<|im_start|>assistant\\n' }}
    {%- if enable_thinking is defined and enable_thinking is false %}
        {{- '<think></think>' }}
    {%- endif %}
{%- endif %}
"""
PORTABLE = {
    "turns": turns(),
    "no ends": NO_ENDS,
    "brackets": BRACKETS,
    "tools": TOOLS,
    "tools, saved on Windows": TOOLS.replace("\n", "\r\n"),
}
"""llama.cpp and transformers make the same prompts of these."""

NO_SYSTEM = (
    "{% if messages[0].role == 'system' %}{{ raise_exception('No system role') }}{% endif %}"
    + turns()
)
LLAMA_ONLY = {
    "a name": "chatml",
    "no system role": NO_SYSTEM,
    "content in parts": (
        "{% for m in messages %}<|im_start|>{{ m.role }}{% for part in m.content %}"
        "{{ part.text }}{% endfor %}<|im_end|>{% endfor %}" + PROMPT
    ),
    "undefined values": turns(text="m.value + m.a.b + m.content ~ none ~ pad_token | string"),
    "values as text": "{{ none }}{{ [1, 'a'] }}{{ true }}{{ {'a': [none]} | string }}" + turns(),
    "a list that grows": (
        "{% set seen = [] %}{% for m in messages[1:] %}{% set _ = seen.append(m.role) %}"
        "{% endfor %}{{ seen | join('+') }}{{ seen.pop() if seen }}{{ none | default('d') }}"
        "{{ {} is iterable }}{{ 'a b c'.rsplit(' ', 1)[1] }}{{ date_string }}" + turns()
    ),
}
