"""The published files, where they are at hand, against the counts measured on them by others."""

import pytest

from actwise.corpus.io.sources import list_files
from actwise.corpus.log import ReadLog
from actwise.corpus.recognition import recognise
from actwise.corpus.tables.partitions import TablePartition
from actwise.shards.ingest import ingest
from actwise.shards.pipeline import planning
from actwise.storage import Location
from tests.corpus.helpers import CORPORA, options

pytestmark = pytest.mark.skipif(not CORPORA.exists(), reason="needs ../shared/corpora")


@pytest.mark.parametrize(
    ("source", "dialogs", "messages"),
    [
        pytest.param("multiwoz-2.0", 1999, 29_474, marks=pytest.mark.large),
        ("multiwoz-2.1", 1999, 29_474),
        ("multiwoz-samples", 20, 228),
        ("kvret", 3031, 15_928),
        ("camrest676/CamRest676.zip", 676, 5488),
        ("camrest676/convlab", 676, 5488),
        pytest.param("sgd", 4223, 74_688, marks=pytest.mark.large),
        ("dailydialog", 2000, 15_809),
        pytest.param("dailydialog-unified", 13_118, 102_979, marks=pytest.mark.large),
        ("simjoint", 768, 7160),
        ("taskmaster", 1511, 5877),
        pytest.param("star", 5987, 97_194, marks=pytest.mark.large),
        ("topical-chat", 1078, 23_441),
        ("dialogpt-sample", 10_000, 20_000),
        ("chat-sharegpt", 800, 3914),
        ("chat-openai-messages", 499, 1497),
    ],
)
def test_every_dialog_and_message_is_accounted_for(
    tmp_path, monkeypatch, source, dialogs, messages
):
    monkeypatch.setattr(planning, "JOB_BYTES", 2**30)
    report = ingest([CORPORA / source], tmp_path, options()).report
    kept = sum(split["dialogs"] for split in report["splits"].values())
    assert kept + sum(report["dropped"].values()) == dialogs
    assert report["messages"]["read"] == messages


def test_platos_pairs_are_all_there_after_folding(tmp_path):
    splits = ingest([CORPORA / "plato-knover"], tmp_path, options()).report["splits"]
    assert (splits["train"]["replies"], splits["valid"]["replies"]) == (1000, 100)


@pytest.mark.parametrize(
    ("source", "rows"),
    [
        ("reddit-thread/thread.json", 13),
        ("twitter-support/sample.csv", 93),
        ("twitter-support/twcs.csv.gz", 5000),
    ],
)
def test_every_row_of_a_tree_is_in_exactly_one_branch(source, rows):
    (file,) = list_files(str(CORPORA / source), Location.of("unused"), print)
    blocks = TablePartition([recognise(file, options())]).blocks(options(), ReadLog())
    assert sum(block.messages["learn"].true_count for block in blocks) == rows
