"""A `tool_choice` that allows some of the tools. The model is then shown only those."""

from ssdc_runtime.errors import ArgumentError, shown
from ssdc_runtime.options import Options
from ssdc_runtime.text.tools import function_of, read_tools


def is_allowance(choice: object) -> bool:
    return isinstance(choice, dict) and choice.get("type") == "allowed_tools"


def narrowed(options: Options) -> Options:
    """The same options, but with such a choice said as fewer tools and a mode."""
    choice = options.get("tool_choice")
    if not isinstance(choice, dict) or not is_allowance(choice):
        return options
    given = choice.get("allowed_tools", choice)  # a chat nests it, and a response does not
    mode, allowed = map(given.get, ("mode", "tools")) if isinstance(given, dict) else (None, None)
    if mode not in ("auto", "required") or not isinstance(allowed, list):
        message = "tool_choice must have a `mode` of auto or required, and a list of `tools`"
        raise ArgumentError(message, "tool_choice")
    tools, names = {tool["name"]: tool for tool in read_tools(options.get("tools"))}, set()
    for each in allowed:
        name = (function_of(each) or {}).get("name")
        if name not in tools:
            message = f"tool_choice allows {shown(name or each)}, which is not one of the tools"
            raise ArgumentError(message, "tool_choice")
        names.add(name)
    kept = [{"function": tool} for name, tool in tools.items() if name in names]
    return {**options, "tools": kept, "tool_choice": mode}
