"""Links, compression and archives."""

import bz2
import io
import json
import tarfile
import zipfile

import pytest

from actwise.corpus import limits
from actwise.corpus.io.archives import unpack
from actwise.corpus.io.sources import list_files
from actwise.errors import UserError
from actwise.storage import Location
from tests.corpus.helpers import chat, read, save

LINE = json.dumps(chat("a", "b")).encode() + b"\n"


def test_a_link_gives_the_split_of_its_own_name(tmp_path):
    (data := tmp_path / "snapshots/main/data").mkdir(parents=True)
    for number, split in enumerate(["test", "train", "validation"]):
        blob = save(tmp_path / f"blobs/{number}", json.dumps(chat(split, "b")))
        (data / f"{split}-0.jsonl").symlink_to(blob)
    for sources in ([data], [data / "*.jsonl"], sorted(data.iterdir())):
        assert read(*sources).splits == ["test", "train", "valid"]
    (tmp_path / "test").symlink_to(tmp_path / "blobs")
    assert read(tmp_path / "test").splits == ["test"] * 3
    assert read(tmp_path / "test/0").splits == ["test"]


def test_a_link_finds_the_files_beside_it(tmp_path):
    (tmp_path / "dialogues_text.txt").symlink_to(save(tmp_path / "blobs/1", "a __eou__ b __eou__"))
    save(tmp_path / "dialogues_act.txt", "2 1")
    assert read(tmp_path / "dialogues_text.txt").dialogs == [["0: a [request]", "1> b [inform]"]]


@pytest.mark.parametrize("level", [1, 5, 9])
def test_bzip2_at_any_level(tmp_path, level):
    assert read(save(tmp_path / "a.bz2", bz2.compress(LINE, level))).dialogs == [["1: a", "0> b"]]


def test_zstd_with_a_long_window(tmp_path):
    window_of_2_gib = b"\x28\xb5\x2f\xfd\x00" + bytes([(31 - 10) << 3])
    last_raw_block = (len(LINE) << 3 | 1).to_bytes(3, "little") + LINE
    frame = window_of_2_gib + last_raw_block
    assert len(read(save(tmp_path / "a.zst", frame * 2), deduplicate=False).dialogs) == 2
    with pytest.raises(UserError, match=r"Cannot read .*a\.zst"):
        read(save(tmp_path / "a.zst", frame + frame[:-5]))


def test_an_archive_of_too_many_files_is_refused_before_any_is_written(tmp_path):
    with (
        zipfile.ZipFile(tmp_path / "a.zip", "w") as zip,
        tarfile.open(tmp_path / "a.tar", "w") as tar,
    ):
        for number in range(3):
            zip.writestr(f"{number}.jsonl", LINE)
            entry = tarfile.TarInfo(f"{number}.jsonl")
            entry.size = len(LINE)
            tar.addfile(entry, io.BytesIO(LINE))
    work = Location.of(tmp_path / "work")
    for file in list_files(str(tmp_path), work, print):
        with (
            pytest.MonkeyPatch.context() as patch,
            pytest.raises(UserError, match="limit of 2 files"),
        ):
            patch.setattr(limits, "ARCHIVE_FILES", 2)
            unpack(file, work)
        assert not work.exists()
