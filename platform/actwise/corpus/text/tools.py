"""Tool definitions, calls and results as text, in the form that Qwen and Hermes models use."""

import contextlib
import json
import re
from collections.abc import Mapping
from typing import Any

from actwise.corpus.text.roles import plain_name

_CALL = re.compile(r"\s*<tool_call>\s*(.*?)\s*</tool_call>", re.DOTALL)
_CALLERS = re.compile("(tool|function)(call|use)s?")
_RESULTS = re.compile("(tool|function)(response|result|output)?s?|observation|ipython")


def as_speech(role: str, text: str, message: Mapping[str, Any]) -> tuple[str | None, str]:
    """A message's text with its calls, and for a tool's message the side that it speaks on."""
    if _RESULTS.fullmatch(plain_name(role)):
        return "user", f"<tool_response>\n{text}\n</tool_response>"
    if _CALLERS.fullmatch(plain_name(role)):
        calls = _parsed(text)
        return "assistant", "\n".join(map(_call, calls if isinstance(calls, list) else [calls]))
    calls = [*(message.get("tool_calls") or ()), *filter(None, [message.get("function_call")])]
    return None, "\n".join(filter(None, [text, *map(_call, calls)]))


def definitions(tools: Any) -> str:
    """For the end of a system prompt. `tools` is a list, or the JSON text of one."""
    listed = _parsed(tools)
    lines = [_json(tool) for tool in (listed if isinstance(listed, list) else [listed]) if tool]
    return "\n".join(["# Tools\n\n<tools>", *lines, "</tools>"]) if lines else ""


def split_calls(text: str) -> tuple[str, list[dict[str, Any]]]:
    """A reply's words, and its calls as OpenAI's API gives them. A malformed call stays text."""
    calls: list[dict[str, Any]] = []

    def take(found: re.Match[str]) -> str:
        if not (isinstance(call := _parsed(found[1]), dict) and "name" in call):
            return found[0]
        function = {"name": call["name"], "arguments": _json(call.get("arguments", {}))}
        calls.append({"id": f"call_{len(calls)}", "type": "function", "function": function})
        return ""

    return _CALL.sub(take, text), calls


def _call(call: Any) -> str:
    if isinstance(call, dict) and isinstance(function := call.get("function", call), dict):
        call = {"name": function.get("name"), "arguments": _parsed(function.get("arguments", {}))}
    return f"<tool_call>\n{call if isinstance(call, str) else _json(call)}\n</tool_call>"


def _parsed(value: Any) -> Any:
    with contextlib.suppress(ValueError, TypeError, RecursionError):
        return json.loads(value)
    return value


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
