"""Keeps credentials out of messages, logs, saved configs and MLflow."""

import os
import re

_SECRET_NAME = r"[\w.-]*(?:secret|passw|token(?!iz|s_)|credential|signature|access_key|api_?key)"
_USER_INFO = re.compile(r"(?<=://)[^\s@/:]*(?::[^\s@]*)?@(?:[^\s@/]*@)*")
_QUERY_VALUE = re.compile(rf"([?&](?:{_SECRET_NAME}[\w.-]*|sig)=)[^&\s\"']+", re.IGNORECASE)
_SHORTEST_SECRET = 8  # Shorter values, such as RAY_AUTH_MODE's, would blank ordinary words.


def redact(text: str) -> str:
    text = _QUERY_VALUE.sub(r"\1***", _USER_INFO.sub("", text))
    for name, value in os.environ.items():
        if len(value) >= _SHORTEST_SECRET and re.match(_SECRET_NAME, name, re.IGNORECASE):
            text = text.replace(value, "***")
    return text
