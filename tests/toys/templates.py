"""Short chat templates that write tools and calls as each family's own template does."""

_TOOLS = "{% for t in tools or [] %}{{ t.function.name }};{% endfor %}"
_ARGUMENTS = "{{ c.function.arguments | tojson }}"


def _template(calls, after=""):
    return (
        _TOOLS + "{% for m in messages %}[{{ m.role }}]{{ m.content }}"
        "{% for c in m.tool_calls %}" + calls + "{% endfor %}{{ eos_token }}{% endfor %}"
        "{% if add_generation_prompt %}[assistant]" + after + "{% endif %}"
    )


def _listed(opening):
    return _template(
        "{{ '" + opening + "' if loop.first else ', ' }}"
        '{"name": "{{ c.function.name }}", "arguments": ' + _ARGUMENTS + "}"
        "{{ ']' if loop.last }}{{ raise_exception('a bad id') if c.id | length != 9 }}"
    )


_QWEN = (
    "{{ '\n' if not loop.first }}<tool_call>\n"
    '{"name": "{{ c.function.name }}", "arguments": ' + _ARGUMENTS + "}\n</tool_call>"
)
_PLAIN = (
    "{% for m in messages %}[{{ m.role }}]{{ m.content }}{{ eos_token }}{% endfor %}[assistant]"
)
CALLING = {
    "qwen": _template(_QWEN),
    "llama3": _template('{"name": "{{ c.function.name }}", "parameters": ' + _ARGUMENTS + "}")
    + "{# ipython #}",
    "mistral-args": _template("[TOOL_CALLS]{{ c.function.name }}[ARGS]" + _ARGUMENTS),
    "mistral-7b": _listed("[TOOL_CALLS] ["),
    "mistral": _listed("[TOOL_CALLS]["),
    "phi4": _PLAIN.replace(
        "{{ eos", "{{ '<|tool|>' + m.tools + '<|/tool|>' if 'tools' in m }}{{ eos"
    ),
    "default": _PLAIN,
}
XML = _template("<tool_call><function={{ c.function.name }}></tool_call>")
THINKING = _template(_QWEN, "{{ '<think>\n\n</think>\n\n' if enable_thinking is false }}")
ALWAYS_THINKING = _template(_QWEN, "<think>\n")
