"""Public corpora by name: downloaded from their publishers at a fixed commit, and cached."""

import functools
import hashlib
import os
import re
import zipfile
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
_LONGEST_WAIT_SECONDS = 120
_Dialogs = list[msgspec.Raw] | dict[str, dict[str, msgspec.Raw]]


class Corpus(msgspec.Struct, forbid_unknown_fields=True):
    credit: str
    license: str
    repository: str
    commit: str
    files: list[str]
    """Paths in the repository. {001..127} stands for each number in the range."""
    sha256: dict[str, str] = {}
    """The checksums that are known, by path."""

    def is_intact(self, path: str, file: Path) -> bool:
        """A file with no known checksum must at least be the whole JSON or zip that it names."""
        if not file.exists():
            return False
        if path in self.sha256:
            return hashlib.sha256(file.read_bytes()).hexdigest() == self.sha256[path]
        if path.endswith(".zip"):
            return zipfile.is_zipfile(file)
        try:
            return len(msgspec.json.decode(file.read_bytes(), type=_Dialogs)) > 0
        except ValueError:
            return False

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
    """The corpus's folder in the cache. A file gets its name only once it has been checked."""
    from filelock import FileLock

    corpus = corpora()[name]
    say(f"{name}: {corpus.credit}, github.com/{corpus.repository}. Licence: {corpus.license}.")
    folder = cache_folder() / "corpora" / f"{name}-{corpus.commit}"
    base = (
        f"{os.environ.get(MIRROR_VARIABLE, _HOST).rstrip('/')}/{corpus.repository}/{corpus.commit}"
    )
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"), ThreadPoolExecutor(4) as pool:
        missing = [path for path in corpus.paths() if not corpus.is_intact(path, folder / path)]
        if missing:
            say(f"Downloading {len(missing)} files to {folder}")
        list(pool.map(lambda path: _fetch(corpus, base, path, folder), missing))
    return folder


def _fetch(corpus: Corpus, base: str, path: str, folder: Path) -> None:
    import requests
    from urllib3 import Retry

    url, target = f"{base}/{path}", folder / path
    session = requests.Session()
    # urllib3 waits as long as a busy server's Retry-After asks. Broken transfers are resumed below.
    when_busy = Retry(
        _ATTEMPTS,
        connect=0,
        read=0,
        status_forcelist=[429, 503],
        backoff_factor=1,
        retry_after_max=_LONGEST_WAIT_SECONDS,
    )
    session.mount(url, requests.adapters.HTTPAdapter(max_retries=when_busy))
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name}.partial")
    for _ in range(_ATTEMPTS):
        have = partial.stat().st_size if partial.exists() else 0
        # A range counts the bytes as sent, so they must not be compressed on the way.
        headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={have}-"} if have else {})
        try:
            with session, session.get(url, headers=headers, stream=True, timeout=30) as response:
                if response.status_code == requests.codes.range_not_satisfiable:
                    partial.unlink()
                response.raise_for_status()
                is_rest = response.status_code == requests.codes.partial_content
                with partial.open("ab" if is_rest else "wb") as file:
                    file.writelines(response.iter_content(2**16))
        except requests.RequestException as error:
            cause = str(error)
            continue
        if corpus.is_intact(path, partial):
            partial.replace(target)
            return
        partial.unlink()
        cause = "the answer is not the published file, and may be a proxy's page"
    raise UserError(
        redact(
            f"Cannot download {url}: {cause}. Run the command again to go on from here, or set "
            f"{MIRROR_VARIABLE} to a mirror."
        )
    )
