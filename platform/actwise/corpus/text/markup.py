"""Removes what a reader of the chat never saw: HTML tags, reasoning blocks and tool calls."""

import html
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from actwise.corpus.block import Array, bytes_of, flags

_REASONING = "think|thinking|thought|reasoning"
_TOOLS = "tool_call|tool_response|tool_result|function_calls?"
# The second and third forms are a block whose opening was in the prompt, and one that was cut off.
_HIDDEN_BLOCK = rf"(?is)<(NAMES)>.*?</(NAMES)>|^[^<`]*</think>|^\s*<({_REASONING})>.*"
_BLOCK_TAGS = "p|div|br|hr|li|ul|ol|h[1-6]|tr|table|blockquote|pre|section|article"
_INLINE_TAGS = (
    "a|b|i|u|s|em|strong|span|font|img|code|small|sub|sup|mark|del|ins|strike|center|td|th|tbody|"
    "thead|html|body|meta|link|figure|figcaption|o:p|!doctype"
)
_ATTRIBUTES = r"(\s[^<>]*)?/?>"
# A lone opening tag, as in "use a <div>", is more often text than markup.
_IS_HTML = rf"(?i)</({_BLOCK_TAGS}|{_INLINE_TAGS})>|<(br|hr)\s*/?>|<img\s[^<>]*src=|^\s*<p[ >]"
_LINK = r"""(?is)<a\s[^<>]*href=["']?(https?://[^"'\s<>]+)[^<>]*>"""
# An HTML parser would also remove `<ann@example.com>` and `<order id>`, so tags go by name.
_HTML_TO_TEXT = (
    (r"(?is)<!--.*?-->|<head[ >].*?</head>|<style.*?</style>|<script.*?</script>", ""),
    (rf"{_LINK}\s*(https?://|www\.)[^<]*</a>", r"\1"),
    (rf"{_LINK}(.*?)</a>", r"\2 (\1)"),
    (r"(?i)</t[dh]>", " "),
    (rf"(?i)</?({_INLINE_TAGS}){_ATTRIBUTES}", ""),
    (rf"(?i)(\s*</?({_BLOCK_TAGS}){_ATTRIBUTES})+\s*", "\n"),
    ("&nbsp;", " "),
)
_ENTITY = r"&(amp|lt|gt|quot|apos|nbsp|[lr][sd]quo|[mn]dash|hellip|#\d+|#x[0-9a-fA-F]+);"


def plain_text(text: pa.Array, keeps_tools: bool = False) -> tuple[pa.Array, int]:
    """The texts without markup, and how many had some. HTML beside a backtick stays, as code."""
    may_have_markup = _has_any_byte(text, b"<&")
    if not may_have_markup.any():
        return text, 0
    before = text.filter(may_have_markup)
    hidden = _REASONING if keeps_tools else f"{_REASONING}|{_TOOLS}"
    after = pc.replace_substring_regex(before, _HIDDEN_BLOCK.replace("NAMES", hidden), "")
    is_prose = ~flags(pc.match_substring_regex(after, "`|<tool_(call|response)>"))
    is_html = is_prose & flags(pc.match_substring_regex(after, _IS_HTML))
    pages = after.filter(is_html)
    for pattern, replacement in _HTML_TO_TEXT:
        pages = pc.replace_substring_regex(pages, pattern, replacement)
    after = pc.replace_with_mask(after, is_html, pages)
    is_escaped = is_html | (is_prose & flags(pc.match_substring_regex(after, _ENTITY)))
    unescaped = pa.array(map(_unescaped, after.filter(is_escaped).to_pylist()), pa.string())
    after = pc.replace_with_mask(after, is_escaped, unescaped)
    changed: int = pc.not_equal(before, after).true_count
    return (pc.replace_with_mask(text, may_have_markup, after) if changed else text), changed


def _unescaped(text: str) -> str:
    """Only entities that end in a semicolon, or the `&copy=1` of a URL would become `©=1`."""
    return re.sub(r"&#?\w{1,30};", lambda entity: html.unescape(entity[0]), text)


def _has_any_byte(text: pa.Array, wanted: bytes) -> Array:
    """Searches the column's one buffer, which is many times as fast as a regular expression."""
    found = np.zeros(len(text), bool)
    content, edges = bytes_of(text)
    for byte in wanted:
        found[np.searchsorted(edges, np.flatnonzero(content == byte), side="right") - 1] = True
    return found
