"""Keeps credentials out of messages, logs, configs and MLflow, and escape codes off screen."""

import os
import re

_SECRET_NAME = r"[\w.-]*(?:secret|passw|token(?!iz|s_)|credential|signature|access_key|api_?key)"
_USER_INFO = re.compile(r"(?<=://)[^\s@/:]*(?::[^\s@]*)?@(?:[^\s@/]*@)*")
_QUERY_VALUE = re.compile(rf"([?&](?:{_SECRET_NAME}[\w.-]*|sig)=)[^&\s\"']+", re.IGNORECASE)
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_SHORTEST_SECRET = 8  # Shorter values, such as RAY_AUTH_MODE's, would blank ordinary words.


def redact(text: str) -> str:
    text = _QUERY_VALUE.sub(r"\1***", _USER_INFO.sub("", text))
    for name, value in os.environ.items():
        if len(value) >= _SHORTEST_SECRET and re.match(_SECRET_NAME, name, re.IGNORECASE):
            text = text.replace(value, "***")
    return text


def printable(text: str) -> str:
    """Dialog text and file names must not steer the terminal."""
    return _CONTROL.sub("\ufffd", text)
