"""Large inputs in many jobs, reruns, clusters and object stores."""

import gzip
import json
import random
import subprocess
import sys
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from actwise.cli.main import main
from actwise.corpus.tables import partitions
from actwise.errors import UserError
from actwise.shards.ingest import ingest
from actwise.shards.pipeline import jobs, planning
from actwise.shards.reading import verify
from actwise.storage import Location
from tests.corpus.helpers import chat, decoded, many_chats, options, read, save


@pytest.fixture
def small_jobs(monkeypatch):
    monkeypatch.setattr(planning, "JOB_BYTES", 16_000)


@pytest.fixture
def attempts(monkeypatch):
    """Runs jobs one by one in this process, and lists their folders."""
    folders = []

    def one_by_one(runner, waiting, wants_gpu):
        for job, folder in waiting:
            folders.append(folder)
            yield jobs._attempt(job, folder)

    monkeypatch.setattr(jobs.Runner, "_on_ray", one_by_one)
    monkeypatch.setattr(jobs.Runner, "connect", lambda runner: None)
    return folders


@pytest.fixture
def corpus(tmp_path):
    """Every kind of input that is cut into partitions, with the rows of tables shuffled."""
    folder = tmp_path / "corpus"
    save(folder / "a.jsonl", many_chats(150))
    packed = "".join(json.dumps(chat(f"packed {n}", "ok")) + "\n" for n in range(900))
    save(folder / "b.gz", gzip.compress(packed.encode()))
    turns = [[f"pair {n} {at}" for at in range(6)] for n in range(100)]
    save(folder / "c.jsonl", [{"src": t[:at], "tgt": t[at]} for t in turns for at in (1, 3, 5)])
    save(
        folder / "dialogues_text.txt",
        "".join(f"daily {n} __eou__ ok __eou__\n" for n in range(600)),
    )
    save(folder / "dialogues_act.txt", "".join(f"{n % 4 + 1} {n % 3 + 1}\n" for n in range(600)))
    rows = [(n // 4, n % 4) for n in range(1200)]
    random.Random(0).shuffle(rows)
    table = (f'{n},{at},{("user", "bot")[at % 2]},"row\n{n} {at}"\n' for n, at in rows)
    save(folder / "d.csv", "chat,turn,role,text\n" + "".join(table))
    tree = (f"{n}-{at},{n}-{at // 2 if at else 'none'},u{at},tree {n} {at}\n" for n, at in rows)
    save(folder / "e.csv", "id,parent,author,text\n" + "".join(tree))
    records = pa.Table.from_pylist([chat(f"parquet {n}", "ok") for n in range(900)])
    pq.write_table(records, folder / "f.parquet", row_group_size=100)
    return folder


def test_cutting_files_changes_no_dialog(corpus, tmp_path, attempts, monkeypatch):
    whole = read(corpus, valid_share=0.1)
    monkeypatch.setattr(planning, "JOB_BYTES", 8000)
    cut = read(corpus, valid_share=0.1)
    assert sum("Cutting" in folder.path for folder in attempts) == 7
    assert sorted(zip(cut.dialogs, cut.splits)) == sorted(zip(whole.dialogs, whole.splits))
    assert cut.report["messages"] == whole.report["messages"]


def test_ray_gives_the_same_bytes_and_frees_its_cpus(
    corpus, tmp_path, cluster, small_jobs, request
):
    import ray

    parallel = ingest([corpus], tmp_path / "parallel", options())
    request.getfixturevalue("attempts")
    assert parallel.files == ingest([corpus], tmp_path / "serial", options()).files
    assert len(parallel.files) > 2
    deadline = time.monotonic() + 30
    while ray.available_resources().get("CPU") != ray.cluster_resources()["CPU"]:
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_the_first_malformed_line_comes_back_from_ray_plainly(tmp_path, cluster, small_jobs):
    records = many_chats(300)
    records[200] = records[280] = {}
    with pytest.raises(UserError, match=r"^/\S+a.jsonl, line 201: Object missing"):
        read(save(tmp_path / "a.jsonl", records))


def test_a_ray_dataset_is_a_source(tmp_path, cluster):
    import ray.data

    rows = [{"chat": n % 2, "role": ("user", "bot")[n // 2], "text": str(n)} for n in range(4)]
    dataset = ray.data.from_items(rows, override_num_blocks=4)
    first = ingest([dataset], tmp_path / "out", options())
    assert decoded(tmp_path / "out").dialogs == [["1: 0", "0> 2"], ["1: 1", "0> 3"]]
    assert ingest([dataset], tmp_path / "out", options()) == first
    assert not (tmp_path / "out/.unfinished").exists()
    with pytest.raises(UserError, match="not a dict"):
        ingest(rows, tmp_path / "other", options())


def test_an_interrupted_ingest_is_not_complete_and_keeps_its_work(
    corpus, tmp_path, small_jobs, attempts
):
    expected = ingest([corpus], tmp_path / "whole", options())
    everything = len(attempts)
    attempts.clear()
    for stopping_stage in ("Tokenising", "Writing"):

        def stop(stage, done, total, stopping_stage=stopping_stage):
            if (stage, done) == (stopping_stage, 3):
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            ingest([corpus], tmp_path / "out", options(), stop)
        with pytest.raises(UserError, match="no finished shards"):
            decoded(tmp_path / "out")
    assert ingest([corpus], tmp_path / "out", options()).files == expected.files
    assert len(attempts) == everything
    left = {file.name for file in (tmp_path / "out").iterdir()}
    assert left == {"manifest.json", "tokenizer.json", *(file.name for file in expected.files)}


def test_finished_shards_are_returned_or_defended(tmp_path, monkeypatch):
    file, out = save(tmp_path / "a.jsonl", many_chats(5)), tmp_path / "out"
    first = ingest([file], out, options())
    with monkeypatch.context() as patch:
        patch.delattr(jobs.Runner, "run")
        moved = save(tmp_path / "moved/a.jsonl", file.read_bytes())
        assert ingest([moved], out, options()) == first
    with pytest.raises(UserError, match="--splits was 'own', not 'hash'"):
        ingest([file], out, options(splits="hash"))
    with pytest.raises(UserError, match=r"a\.jsonl has changed"):
        ingest([save(file, many_chats(6))], out, options())
    with pytest.raises(UserError, match="line 7"):
        ingest([save(file, [*many_chats(6), {}])], out, options(), overwrite=True)
    assert len(decoded(out).dialogs) == 5
    ingest([save(file, many_chats(7))], out, options(), overwrite=True)
    assert len(decoded(out).dialogs) == 7
    with pytest.raises(UserError, match=r"holds a\.jsonl"):
        ingest([file], tmp_path / "moved", options(), overwrite=True)


def test_verifying_finds_a_changed_byte(tmp_path):
    (file,) = ingest([save(tmp_path / "a.jsonl", many_chats(5))], tmp_path / "out", options()).files
    verify(Location.of(tmp_path / "out"))
    shard = tmp_path / "out" / file.name
    shard.write_bytes(b"x" + shard.read_bytes()[1:])
    with pytest.raises(UserError, match="differs from its manifest"):
        verify(Location.of(tmp_path / "out"))


def test_the_commands(tmp_path, capfd):
    file = save(tmp_path / "a.jsonl", [*many_chats(30), *many_chats(2)])
    assert main(["ingest", str(file), "--out", str(tmp_path / "out")]) == 0
    assert "2 duplicate" in capfd.readouterr().out
    assert main(["inspect", str(tmp_path / "out")]) == 0
    assert "user: question" in capfd.readouterr().out
    assert main(["inspect", str(tmp_path / "out"), "--json", "--verify"]) == 0
    summary = json.loads(capfd.readouterr().out)
    counts = [summary[name] for name in ("dialogs", "utterances", "labeled_utterances", "dropped")]
    assert counts == [30, 120, 30, {"duplicate": 2}]


@pytest.mark.large
def test_two_nodes_read_from_and_write_to_s3(corpus, tmp_path, small_jobs, attempts, monkeypatch):
    from moto.server import ThreadedMotoServer
    from pyarrow import fs

    settings = {
        "ACCESS_KEY_ID": "dummy",
        "SECRET_ACCESS_KEY": "dummy",
        "DEFAULT_REGION": "us-east-1",
    }
    for name, value in (settings | {"EC2_METADATA_DISABLED": "true"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.setenv("ACTWISE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(partitions, "_BUCKETS", 8)  # Each is a request to the object store.
    expected = ingest([corpus], tmp_path / "local", options())
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        endpoint = f"127.0.0.1:{server.get_host_and_port()[1]}"
        query = (
            f"?scheme=http&endpoint_override={endpoint}&region=us-east-1&allow_bucket_creation=true"
        )
        source, out = f"s3://bucket/corpus{query}", f"s3://bucket/shards{query}"
        remote = Location.of(source)
        remote.filesystem.create_dir(remote.path)
        fs.copy_files(str(corpus), remote.path, destination_filesystem=remote.filesystem)
        script = Path(__file__).with_name("two_nodes.py")
        command = [sys.executable, script, source, out, options().model_dump_json()]
        assert subprocess.check_output(command, text=True, timeout=240).split()[-1] == "2"
        assert decoded(out).dialogs == decoded(tmp_path / "local").dialogs
        assert ingest([source], out, options()).files == expected.files
    finally:
        server.stop()
