"""Public corpora by name: downloaded from their publishers at a fixed commit, and cached."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import yaml

from actwise.errors import UserError
from actwise.redaction import redact
from actwise.storage import cache_folder

MIRROR_VARIABLE = "ACTWISE_CORPUS_MIRROR"
_HOST = "https://raw.githubusercontent.com"
_ATTEMPTS = 3


class Corpus(msgspec.Struct, forbid_unknown_fields=True):
    credit: str
    license: str
    repository: str
    commit: str
    files: list[str]
    """Paths in the repository. {001..127} stands for each number in the range."""

    def paths(self) -> list[str]:
        paths = []
        for pattern in self.files:
            if span := re.search(r"\{(\d+)\.\.(\d+)\}", pattern):
                numbers = range(int(span[1]), int(span[2]) + 1)
                paths += [pattern.replace(span[0], f"{n:0{len(span[1])}}") for n in numbers]
            else:
                paths.append(pattern)
        return paths


@functools.cache
def corpora() -> dict[str, Corpus]:
    listed = yaml.safe_load(Path(__file__).with_name("public.yaml").read_bytes())
    return msgspec.convert(listed, dict[str, Corpus])


def download(name: str, say: Callable[[str], None]) -> Path:
    """The corpus's folder in the cache. A file gets its name only once all of it has arrived."""
    from filelock import FileLock

    corpus = corpora()[name]
    say(f"{name}: {corpus.credit}, github.com/{corpus.repository}. Licence: {corpus.license}.")
    folder = cache_folder() / "corpora" / f"{name}-{corpus.commit}"
    base = (
        f"{os.environ.get(MIRROR_VARIABLE, _HOST).rstrip('/')}/{corpus.repository}/{corpus.commit}"
    )
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"), ThreadPoolExecutor(4) as pool:
        missing = [path for path in corpus.paths() if not (folder / path).exists()]
        if missing:
            say(f"Downloading {len(missing)} files to {folder}")
        list(pool.map(lambda path: _fetch(f"{base}/{path}", folder / path), missing))
    return folder


def _fetch(url: str, target: Path) -> None:
    import requests

    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name}.partial")
    for _ in range(_ATTEMPTS):
        have = partial.stat().st_size if partial.exists() else 0
        # A range counts the bytes as sent, so they must not be compressed on the way.
        headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={have}-"} if have else {})
        try:
            with requests.get(url, headers=headers, stream=True, timeout=30) as response:
                if response.status_code == requests.codes.range_not_satisfiable:
                    partial.unlink()
                response.raise_for_status()
                is_rest = response.status_code == requests.codes.partial_content
                with partial.open("ab" if is_rest else "wb") as file:
                    file.writelines(response.iter_content(2**16))
        except requests.RequestException as error:
            cause = error
        else:
            partial.replace(target)
            return
    raise UserError(
        redact(
            f"Cannot download {url}: {cause}. Run the command again to go on from here, or set "
            f"{MIRROR_VARIABLE} to a mirror."
        )
    )
