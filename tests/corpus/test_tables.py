import csv
import io
from unittest import mock

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from actwise.corpus.io.files import File
from actwise.corpus.log import ReadLog
from actwise.corpus.recognition import Input
from actwise.corpus.tables import partitions
from actwise.corpus.tables.rows import read as read_rows
from actwise.corpus.tables.trees import SHARED_CONTEXT
from actwise.errors import UserError
from actwise.storage import Location
from tests.corpus.helpers import options, read, save

HEADER = ["Dialog ID", "Turn", "SPEAKER", "Text", "acts"]
ROWS = [
    [7, 2, "System", 'Say "when",\nplease', "request; select"],
    [8, 1, "user", "NA", ""],
    [7, 1, "User", "A café", "inform"],
    [8, 10, "system", "42", "['bye']"],
]
DIALOGS = [
    ["1: A café [inform]", '0> Say "when",\nplease [request select]'],
    ["1: NA", "0> 42 [bye]"],
]


def delimited(cells, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(cells)
    return text.getvalue()


@pytest.mark.parametrize(
    "text",
    [
        delimited([HEADER, *ROWS]),
        delimited([HEADER, *ROWS], delimiter="\t", lineterminator="\n"),
        delimited([HEADER, *ROWS], lineterminator="\r", quoting=csv.QUOTE_ALL),
        "\ufeff"
        + delimited(
            [["Export"], [], HEADER, *ROWS[:2], [""] * 5, HEADER, *ROWS[2:]], delimiter=";"
        ),
    ],
)
def test_delimited_files_as_people_save_them(tmp_path, text):
    assert read(save(tmp_path / "a.csv", text)).dialogs == DIALOGS


CELLS = [
    "1",
    "2",
    "user",
    "bot",
    "text",
    "",
    " a",
    ' "a,b"',
    '"a\nb"',
    '"a""b"',
    '5" é',
    '"a',
    '"a"b',
]


@settings(max_examples=300)
@given(
    st.lists(
        st.lists(st.sampled_from(CELLS), min_size=3, max_size=3)
        | st.lists(st.sampled_from(CELLS), max_size=4)
    ),
    st.integers(15, 40),
    st.booleans(),
)
@example(
    [["1", "user", "a"], ["1", "user", '"a\nb"'], ["chat", "role", "text"], ["1", "", "c"]],
    15,
    True,
)
def test_the_quick_csv_reader_equals_the_strict_one(tmp_path_factory, cells, chunk_bytes, quotes):
    text = "chat,role,text\n" + "".join(",".join(row) + "\n" for row in cells)
    path = save(tmp_path_factory.getbasetemp() / "quick.csv", text)
    table = Input(File(Location.of(path), "a", "a", len(text)), "delimited", None)

    def parsed(size):
        log = ReadLog(1000)
        with mock.patch("actwise.corpus.tables.delimited.CHUNK_BYTES", size):
            batches = list(read_rows([table], options(quotes=quotes), log))
        return [row for batch in batches for row in batch.to_pylist()], sorted(log.faults.found)

    assert parsed(chunk_bytes) == parsed(2**20)


def test_a_workbook_parquet_and_json_rows(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the export"])
    sheet = book.create_sheet("Chats")
    for row in [["Title"], HEADER, *ROWS]:
        sheet.append(row)
    book.save(tmp_path / "a.xlsx")
    records = [dict(zip(HEADER, row)) for row in ROWS]
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "b.parquet")
    save(tmp_path / "c.jsonl", records)
    save(tmp_path / "d.json", records)
    assert read(tmp_path, deduplicate=False).dialogs == 4 * DIALOGS


def test_another_encoding_is_named_and_never_guessed(tmp_path):
    for encoding in ("cp1252", "utf-16"):
        file = save(tmp_path / "a.csv", delimited([HEADER, *ROWS]).encode(encoding))
        with pytest.raises(UserError, match=r"not UTF-8.*--encoding"):
            read(file)
        assert read(file, encoding=encoding).dialogs == DIALOGS


def test_unusual_columns_are_asked_for(tmp_path):
    file = save(tmp_path / "a.csv", "case,side,text\n1,A,hi\n1,B,yo\n")
    with pytest.raises(UserError, match=r"'case', 'side'.*--columns.dialog, --columns.speaker"):
        read(file)
    with pytest.raises(UserError, match="no column 'tag'"):
        read(file, columns={"dialog": "case", "speaker": "side", "acts": "tag"})
    assert read(file, columns={"dialog": "Case", "speaker": "side"}).dialogs == [["0: hi", "1> yo"]]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("1,3,user,one, two", "5 fields, not 4"),
        ("1,3,user", "3 fields, not 4"),
        (",3,user,hi", "dialog column is empty"),
        ("1,3,,hi", "speaker column is empty"),
        ("1,NaN,user,hi", "cannot be ordered by 'NaN'"),
        ("1.2E+17,3,user,hi", "rounded the dialog id"),
        ('1,3,user,"open\n1,4,agent,next', "quoted field is not closed"),
    ],
)
def test_a_bad_row_is_named_by_its_line(tmp_path, row, cause):
    file = save(tmp_path / "a.csv", f'chat,turn,role,text\n1,1,user,"a\nb"\n1,2,agent,c\n{row}\n')
    with pytest.raises(UserError, match=f"a.csv, line 5: .*{cause}"):
        read(file)


def test_a_row_with_no_text_is_counted_and_a_line_of_totals_is_not(tmp_path):
    result = read(save(tmp_path / "a.csv", "chat,role,text\n1,user,a\n1,bot,\n1,bot,b\nTotal,,\n"))
    assert result.dialogs == [["1: a", "0> b"]]
    assert (result.report["messages"]["read"], result.report["messages"]["empty"]) == (3, 1)


def test_quotes_may_be_text(tmp_path):
    file = save(tmp_path / "a.tsv", 'chat\trole\ttext\n1\tuser\t"Hi" I said\n1\tagent\t"\n')
    assert read(file, quotes=False).dialogs == [['1: "Hi" I said', '0> "']]


def test_system_is_a_prompt_where_there_is_an_assistant(tmp_path):
    file = save(tmp_path / "a.csv", "chat,role,text\n1,system,Be kind\n1,user,a\n1,assistant,b\n")
    assert read(file).dialogs == [["1: a", "0> b"]]


def test_system_is_an_event_where_agents_go_by_name(tmp_path):
    file = save(tmp_path / "a.csv", "chat,role,text\n1,client,a\n1,System,Ann joined\n1,Ann,b\n")
    assert read(file).dialogs == [["1: a", "0> b"]]


def test_merged_cells_hold_for_all_their_rows(tmp_path):
    book = openpyxl.Workbook()
    for row in [["chat", "role", "text"], [1, "user", "a"], [None, "bot", "b"]]:
        book.active.append(row)
    book.active.merge_cells("A2:A3")
    book.save(tmp_path / "a.xlsx")
    assert read(tmp_path / "a.xlsx").dialogs == [["1: a", "0> b"]]


def test_acts_that_first_appear_far_down_json_rows(tmp_path):
    rows = [
        {"chat": 1, "role": "user", "text": "a" * 70_000},
        {"chat": 1, "role": "bot", "text": "b"},
    ]
    rows[1]["acts"] = ["hi"]
    assert read(save(tmp_path / "a.jsonl", rows)).dialogs[0][1] == "0> b [hi]"


def test_the_size_of_blocks_changes_nothing(tmp_path, monkeypatch):
    file = save(tmp_path / "a.jsonl", comments([None, 0, 0, 1, 1, None, 5]))
    whole = read(file)
    monkeypatch.setattr(partitions, "BLOCK_BYTES", 4)
    assert read(file).dialogs == whole.dialogs


def test_ids_may_repeat_across_splits_and_files_but_not_across_numbered_parts(tmp_path):
    rows = "1,user,a,train\n1,bot,b,train\n1,user,c,Dev\n1,bot,d,Dev\n"
    assert read(save(tmp_path / "a.csv", f"chat,role,text,split\n{rows}")).splits == [
        "train",
        "valid",
    ]
    for name, rows in {"day": "1,user,{0}\n1,bot,ok\n", "part-": "1,{0},hi\n"}.items():
        for n in range(2):
            save(tmp_path / name / f"{name}{n}.csv", "chat,role,text\n" + rows.format(n))
    assert read(tmp_path / "day").dialogs == [["1: 0", "0> ok"], ["1: 1", "0> ok"]]
    assert read(tmp_path / "part-").dialogs == [["0: hi", "1> hi"]]


def test_twitter_with_an_index_float_ids_line_breaks_a_fork_and_a_missing_parent(tmp_path):
    text = (
        ",tweet_id,author_id,inbound,text,in_response_to_tweet_id\n"
        '0,2,acme,False,"Sorry\nto hear",1.0\n'
        "1,1,55,True,It\rbroke,99.0\n"
        "2,3,acme,False,Try this,1.0\n"
    )
    result = read(save(tmp_path / "twcs.csv", text))
    assert result.dialogs == [["1: It broke", "0> Sorry\nto hear"], ["1: It broke", "0> Try this"]]


def comments(parents):
    return [
        {"id": f"c{n}", "parent_id": "t3_post" if parent is None else f"t1_c{parent}"}
        | {"author": f"u{n}", "body": str(n)}
        for n, parent in enumerate(parents)
    ]


@given(st.data())
def test_each_reply_in_a_tree_is_learnt_once_after_its_ancestors(tmp_path_factory, data):
    size = data.draw(st.integers(2, 14))
    parents = [None, 0, *(data.draw(st.none() | st.integers(0, n - 1)) for n in range(2, size))]
    rows = data.draw(st.permutations(comments(parents)))
    dialogs = read(save(tmp_path_factory.mktemp("tree") / "thread.json", rows)).dialogs

    def path(n):
        return [n] if parents[n] is None else [*path(parents[n]), n]

    learnt = [
        [int(turn[3:]) for turn in turns[: at + 1]]
        for turns in dialogs
        for at in range(len(turns))
        if turns[at][1] == ">"
    ]
    assert sorted(learnt) == sorted(path(n) for n in range(size) if parents[n] is not None)


def test_a_threads_branches_share_a_split_and_a_bounded_context(tmp_path):
    comb = [None, *range(99), *range(99), None, 199]
    result = read(save(tmp_path / "a.jsonl", comments(comb)), valid_share=0.5)
    assert len(set(result.splits[:-1])) == 1
    assert result.splits[-1] != result.splits[0]
    assert sorted(map(len, result.dialogs))[-2:] == [SHARED_CONTEXT + 1, 100]


def test_a_loop_is_malformed_and_a_deleted_comment_is_no_speech(tmp_path):
    rows = comments([None, 0, 1, 2, 5, 4])
    rows[1]["body"] = "[deleted]"
    file = save(tmp_path / "a.jsonl", rows)
    with pytest.raises(UserError, match="line 5: the message is among its own ancestors"):
        read(file)
    assert read(file, allow_errors=1).dialogs == [["0: 2", "1> 3"]]
