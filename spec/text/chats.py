"""Templates in the styles of the published families, snippets for each part of Jinja, and conversations."""

# By name: the tiny tokenizer, and the template. A generation block marks what grain should find without one.
TEMPLATES = {
    "headers": ("llama3", """{{- bos_token }}
{%- if not today is defined %}{% set today = strftime_now('%Y') | length ~ ' digits' %}{% endif %}
{#- A system message is always written. #}
{%- if messages[0]['role'] == 'system' %}
    {%- set rules, messages = messages[0]['content'] | trim, messages[1:] %}
{%- endif %}
{{- '<|start_header_id|>system<|end_header_id|>\\n\\nYear: ' + today + '\\n' }}
{%- if tools is not none %}
    {%- for tool in tools %}{{ tool | tojson(indent=4) }}{{ "\\n\\n" }}{% endfor %}
{%- endif %}
{{- rules | default('') + '<|eot_id|>' }}
{%- for m in messages %}
    {{- '<|start_header_id|>' + m.role + '<|end_header_id|>\\n\\n' }}
    {%- if m.role == 'assistant' %}{% generation %}{{ m.content | trim }}<|eot_id|>{% endgeneration %}
    {%- else %}{{ m.content | trim }}<|eot_id|>{% endif %}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|start_header_id|>assistant<|end_header_id|>\\n\\n' }}{% endif %}
"""),
    "brackets": ("llama2", """{% set turns = messages | rejectattr('role', 'equalto', 'system') | list %}
{% for m in turns %}
{% if (m['role'] == 'user') != (loop.index0 % 2 == 0) %}{{ raise_exception('Turns must alternate') }}{% endif %}
{% if m['role'] == 'user' %}{{ bos_token + '[INST] ' + m['content'].strip() + ' [/INST]' }}{% else %}
{% generation %}{{ ' ' + m['content'].strip() + ' ' + eos_token }}{% endgeneration %}{% endif %}
{% endfor %}"""),
    "reasoning": ("qwen", """{%- set state = namespace(last_question=-1) %}
{%- for m in messages[::-1] %}
  {%- if m.role != 'user' or m.content.startswith('<tool_response>') %}{% continue %}{% endif %}
  {%- set state.last_question = messages | length - 1 - loop.index0 %}{% break %}
{%- endfor %}
{%- macro call_text(call) %}<tool_call>{{ {'name': call.name, 'arguments': call.arguments} | tojson }}{% endmacro %}
{%- if tools %}<|im_start|>system{% for tool in tools %}{{ '\\n' ~ tool | tojson }}{% endfor %}<|im_end|>{% endif %}
{%- for m in messages %}
  {{- '<|im_start|>' + m.role + '\\n' }}
  {%- if m.role == 'assistant' %}{% generation %}
    {%- set answer = m.content.split('</think>')[-1].lstrip('\\n') %}
    {%- if loop.index0 > state.last_question and '</think>' in m.content %}
      {{- '<think>' + m.content.split('</think>')[0].split('<think>')[-1].strip('\\n') + '</think>' }}
    {%- endif %}
    {{- answer }}{% for call in m.tool_calls %}{{ call_text(call.function) }}{% endfor %}<|im_end|>{% endgeneration %}
  {%- else %}{{ m.content }}<|im_end|>{% endif %}{{ '\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}
  {%- if enable_thinking is defined and enable_thinking is false %}<think></think>{% endif %}
{%- endif %}"""),
    "role tokens": ("qwen", """{% for m in messages %}
    {% if m.role == 'assistant' %}
{{ '<|' + m.role + '|>\\n' }}{% generation %}{{ m.content + eos_token }}{% endgeneration %}

    {% else %}
{{ '<|' + m.role + '|>\\n' + m.content + eos_token }}
    {% endif %}
    {% if loop.last and add_generation_prompt %}
{{ '<|assistant|>' }}
    {% endif %}
{% endfor %}"""),
}

WEATHER = {
    "type": "function",
    "function": {
        "name": "weather",
        "description": 'Today\'s "weather"\n(°C)',
        "parameters": {"type": "object", "properties": {"city": {"type": "string"}, "days": {"type": "integer"}}, "required": ["city"]},
    },
}


def turns(*texts):
    return [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(texts)]


CALL = {"role": "assistant", "content": "", "tool_calls": [{"type": "function", "function": {"name": "weather", "arguments": {"city": "Zürich", "days": 2}}}]}
CONVERSATIONS = [
    (turns("Hello"), {}),
    (turns("Hello"), {"enable_thinking": False}),
    ([{"role": "system", "content": " Be brief. "}] + turns("Ça va ?\u3000", " Oui 🙂\n", "And\n\nnow?"), {}),
    (turns("1 + 1?", "<think>\nadd\n</think>\n\n2", "Twice that?", "<think>\ndouble\n</think>\n\n4"), {}),
    (turns("Rain?") + [CALL], {"tools": [WEATHER]}),
]

VARIABLES = {"s": " Héllo, wörld ", "n": 7, "xs": [3, 1, 2], "d": {"a": 1, "b": [True, "x'y"]}, "people": [{"name": "Bo", "age": 30}, {"name": "al", "age": 4}]}
SNIPPETS = r"""
{{ 1 + 2 * 3 - 4 }} {{ 7 // 2 }} {{ -7 // 2 }} {{ -7 % 3 }} {{ 6 / 3 }} {{ 1 / 3 }} {{ 2 ** 10 }} {{ 1.5 + 0.5 }} {{ 1e-7 }} {{ -n | abs }} {{ true + 1 }}
{{ 1 < n <= 7 }} {{ 'a' < 'b' }} {{ n != 7 }} {{ 2 in xs }} {{ 'a' not in d }} {{ 'ö' in s }} {{ xs == [3, 1, 2] }} {{ d == {'b': [true, "x'y"], 'a': 1.0} }} {{ 1 in nope }}
{{ '' or 0 or 'x' }} {{ 1 and [] }} {{ not {} }} {{ none }} {{ 'a' if n > 9 else 'b' if n > 8 else 'c' }}|{{ 'a' if false }}|{{ nope }}|{{ false or false }}
{{ s[1] }}{{ s[-2] }} {{ s[2:5] }} {{ s[:-3] }} {{ s[::-1] }} {{ s[9:2:-2] }} {{ s[99] }} {{ xs[-1] }} {{ xs[1:] }} {{ xs[5:] }} {{ xs.0 }} {{ xs[7] is defined }} {{ s | length }}
{{ d }} {{ (1,) }} {{ (1, 'a') }} {{ () }} {{ ['a\n', none, 1.0] }} {{ xs + [4] }} {{ '-' * 3 }} {{ [0] * 2 }} {{ n ~ none ~ nope ~ 'x' 'y' }} {{ {'a': {'b': 1}} }}
{{ 'a\tb\\c\x41\u00e9\U0001F642\101\q' }} {{ "say \"}}\" %}" }}
{{ s.strip() }}|{{ s.lstrip() }}|{{ s.rstrip(' dl') }}|{{ '\u3000x\xa0' | trim }}|{{ s.upper() }}|{{ s | lower }}|{{ 'aB cD' | capitalize }}|{{ "it's a-b" | title }}|{{ "it's".title() }}
{{ s.split() }} {{ s.split('l') }} {{ s.split('l', 1) }} {{ 'a b  c '.split(none, 1) }} {{ s.replace('l', 'L', 2) }} {{ s | replace('o', '') }} {{ s.find('w') }} {{ s.find('z') }} {{ s.count('l') }}
{{ s.startswith(' H') }} {{ s.endswith(('x', 'd ')) }} {{ s.endswith('a long long long one') }} {{ '+'.join(['a', 'b']) }} {{ '{}={}'.format('a', 1) }} {{ 'a\nb\n\nc' | indent(2) }} {{ 'a\nb' | indent('>', first=true) }}
{{ d.get('a') }} {{ d.get('z') }} {{ d.get('z', false) }} {{ d.keys() | list }} {{ d.values() | list }} {{ d.items() | list }} {{ d | items | list }} {{ {'items': 1}['items'] }} {{ dict(z=1, **d) }} {{ range(*[1, 3]) | list }} {{ none.x is defined }}
{{ d | tojson }} {{ d | tojson(indent=2) }} {{ s | tojson }} {{ 'é🙂\x01"' | tojson(ensure_ascii=true) }} {{ {'b': [], 'a': {}, 1: none} | tojson(indent=1) }} {{ {'b': 1, 'a': (2.0,)} | tojson(sort_keys=true, separators=(',', ':')) }}
{{ xs | first }} {{ xs | last }} {{ xs | reverse | list }} {{ xs | sort }} {{ xs | sort(reverse=true) }} {{ xs | min }} {{ xs | max }} {{ xs | join(', ') }} {{ 'ab' | list }} {{ ['a', 'A', 'b'] | unique | list }} {{ {'b': 1, 'A': 2} | dictsort }}
{{ people | map(attribute='name') | map('upper') | join }} {{ people | selectattr('age', 'gt', 5) | list }} {{ people | rejectattr('pet') | list | count }} {{ xs | select('odd') | list }} {{ xs | reject('in', [1]) | list }} {{ people | sort(attribute='name') | join('/', attribute='age') }}
{{ nope | default('x') }} {{ '' | d('y', true) }} {{ false | default(1) }} {{ '12' | int + 1 }} {{ 'x' | int(5) }} {{ 2.7 | int }} {{ '2' | float }} {{ n | string + '!' }} {{ nope | length }} {{ s | safe }}
{% for v in [s, n, 1.5, true, none, xs, d, nope] %}{{ [v is string, v is number, v is integer, v is float, v is boolean, v is none, v is mapping, v is iterable, v is sequence, v is undefined, v is true] | map('int') | join }} {% endfor %}
{{ n is divisibleby 7 }} {{ n is not even }} {{ n is eq(7) and n is in [7] }} {{ n is defined and n is ge 8 }} {{ none is sameas none }} {{ range is callable }}
{% for x in xs if x > 1 %}{{ loop.index }}/{{ loop.length }}:{{ loop.revindex }}{{ loop.revindex0 }}{{ loop.first }}{{ loop.previtem }}{{ loop.nextitem }}{{ loop.cycle('a', 'b') }} {% endfor %}
{% for k, v in d.items() %}{{ k }}={{ v }};{% endfor %}{% for k in d %}{{ k }}{% endfor %}{% for x in nope %}a{% else %}none{% endfor %}{% for i in range(6, 0, -2) %}{% for j in range(2) %}{{ i }}{{ loop.index0 }}{% endfor %}{{ loop.index }}{% endfor %}
{% set t = 0 %}{% set ns = namespace(t=0) %}{% for x in xs %}{% set t = t + x %}{% set ns.t = ns.t + x %}{{ t }}{% endfor %} {{ t }} {{ ns.t }}{% if true %}{% set u = 1 %}{% endif %} {{ u }}
{% macro f(k, mark='!', more=none) %}{{ k }}{% if k > 0 %}{{ f(k - 1, mark=mark) }}{% else %}{{ mark }}{{ n }}{% endif %}{% endmacro %}{{ f(2) }} {{ f(1, '?') | length }}{% set b | trim %} x{{ n }} {% endset %}[{{ b }}]{% filter upper %}a{{ s }}{% endfilter %}
""".strip().split("\n") + [
    "a\n  {% if true %}\n  b {# note #}\n\t{# note #}\n  {% endif %}  \n  {{ 1 }}\n  {%+ if true +%}\n c {%- endif -%} \n d {{- 2 -}} \n e {#- x -#} f\r\ng\n\n",
    "  {% if true %}  {% if true %}x{% endif %}\n{% endif %}{ a } {x}",
]
