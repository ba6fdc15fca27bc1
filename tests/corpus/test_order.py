"""The order of a table's rows, and which rows make one dialog."""

import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from actwise.errors import UserError
from tests.corpus.helpers import read, table

SPOKEN = [["1: a", "0> b", "1: c", "0> d"]]
SPELLINGS = [
    "%Y-%m-%d %H:%M:%S",
    "%Y-%m-%dT%H:%M:%S.000Z",
    "%Y-%m-%d %H:%M:%S UTC",
    "%Y/%m/%d %H:%M",
    "%d/%m/%Y %H:%M",
    "%d.%m.%y %H:%M",
    "%-m/%-d/%Y %-I:%M %p",
    "%d %b %Y %H:%M",
    "%B %-d, %Y %-I:%M %p",
    "%a %b %d %H:%M:%S +0000 %Y",
    "%s",
]


def timed(folder, times, order=(2, 0, 3, 1), column="created"):
    rows = [f'1,{("user", "agent")[at % 2]},{"abcd"[at]},"{times[at]}"' for at in order]
    return table(folder, f"chat,role,text,{column}", *rows)


@pytest.mark.parametrize("spelling", SPELLINGS)
@given(
    st.lists(st.integers(1, 10**5), min_size=3, max_size=3, unique=True), st.permutations(range(4))
)
@settings(max_examples=6)
def test_rows_are_sorted_by_times_however_they_are_spelt(
    tmp_path_factory, spelling, minutes, order
):
    start = datetime.datetime(2023, 12, 31, 23, 58)
    times = [start + datetime.timedelta(minutes=later) for later in (0, *sorted(minutes))]
    file = timed(tmp_path_factory.getbasetemp(), [time.strftime(spelling) for time in times], order)
    assert read(file).dialogs == SPOKEN


@pytest.mark.parametrize(
    "times",
    [
        ["9:59", "10:00", "10:00:30", "11:00"],
        ["11:59 AM", "12:00 PM", "12:30 PM", "1:00 PM"],
        [
            "2024-10-27 02:30 CEST",
            "2024-10-27 02:50 CEST",
            "2024-10-27 02:10 CET",
            "2024-10-27 02:20 CET",
        ],
        ["01/02/2024 9:00", "01/02/2024 9:01", "01/02/2024 10:00", "02/02/2024 8:00"],
    ],
)
def test_clocks_zones_and_dates_whose_two_readings_agree(tmp_path, times):
    assert read(timed(tmp_path, times)).dialogs == SPOKEN


def test_day_or_month_is_asked_for_where_it_changes_the_order(tmp_path):
    file = timed(tmp_path, ["02/01/2024", "03/01/2024", "01/02/2024", "04/02/2024"])
    with pytest.raises(UserError, match=r"line \d: .*day or the month first.*--day_first"):
        read(file)
    assert read(file, day_first=True).dialogs == SPOKEN
    assert read(file, day_first=False).dialogs == [["1: c a", "0> b d"]]


def test_dates_in_both_conventions_are_refused(tmp_path):
    with pytest.raises(UserError, match="cannot be ordered by"):
        read(timed(tmp_path, ["13/01/2024", "01/14/2024", "15/01/2024", "16/01/2024"]))


def test_a_clock_that_passes_midnight_needs_its_date(tmp_path):
    times = ["23:58", "23:59", "00:01", "00:02"]
    with pytest.raises(UserError, match="midnight"):
        read(timed(tmp_path, times, range(4), "time"))
    dated = [f'2024-03-0{1 + at // 2}","{time}' for at, time in enumerate(times)]
    assert read(timed(tmp_path, dated, column="date,time")).dialogs == SPOKEN


def test_times_under_an_unusual_name_may_not_contradict_the_rows(tmp_path):
    times = [f"2024-03-01 10:0{at}" for at in range(4)]
    assert read(timed(tmp_path, times, range(4), "Zeitpunkt")).dialogs == SPOKEN
    file = timed(tmp_path, times, column="Zeitpunkt")
    with pytest.raises(UserError, match=r"--columns.order 'Zeitpunkt'"):
        read(file)
    assert read(file, columns={"order": "Zeitpunkt"}).dialogs == SPOKEN


def test_rows_of_one_minute_keep_the_files_order_unless_that_is_a_guess(tmp_path):
    times = [f"2024-03-01 10:0{at // 2}" for at in range(4)]
    assert read(timed(tmp_path, times, (0, 1, 2, 3))).dialogs == SPOKEN
    with pytest.raises(UserError, match=r"later turns first.*--newest_first"):
        read(timed(tmp_path, times, (3, 2, 1, 0)))
    assert read(timed(tmp_path, times, (3, 2, 1, 0)), newest_first=True).dialogs == SPOKEN
    assert read(timed(tmp_path, times, (2, 3, 0, 1)), newest_first=False).dialogs == SPOKEN
    with pytest.raises(UserError, match=r"--columns.order 'created,COLUMN'"):
        read(timed(tmp_path, times, (1, 2, 0, 3)))


def test_an_order_number_is_not_the_order(tmp_path):
    times = [f'88412","2024-03-01 10:0{at}' for at in range(4)]
    assert read(timed(tmp_path, times, column="order,created")).dialogs == SPOKEN


def test_the_same_words_twice_in_a_day_are_two_messages(tmp_path):
    rows = [f"1,{said},2024-03-01" for said in ("user,yes", "bot,sure?", "user,yes", "bot,ok")]
    assert len(read(table(tmp_path, "chat,role,text,date", *rows)).dialogs[0]) == 4


@pytest.mark.parametrize("by_annotator", [False, True])
def test_a_row_for_each_annotator_is_one_message_with_all_its_acts(tmp_path, by_annotator):
    rows = ["1,1,user,a,", "1,1,user,a,hi", "1,2,bot,b,request", "1,2,bot,b,select"]
    rows = rows[::2] + rows[1::2] if by_annotator else rows
    result = read(table(tmp_path, "chat,turn,role,text,act", *rows))
    assert result.dialogs == [["1: a [hi]", "0> b [request select]"]]
    assert (result.report["messages"]["read"], result.report["messages"]["repeated"]) == (4, 2)


def test_both_sides_may_share_a_turn_number(tmp_path):
    assert read(timed(tmp_path, [1, 1, 2, 2], range(4), "turn")).dialogs == SPOKEN


def test_ids_that_restart_are_joined_with_another_column(tmp_path):
    rows = ["mon,1,1,user,a", "mon,1,2,bot,b", "tue,1,1,user,c", "tue,1,2,bot,d"]
    file = table(tmp_path, "day,chat,turn,role,text", *rows)
    with pytest.raises(UserError, match=r"line 4: .* on line 2, .*--columns.dialog A,B"):
        read(file)
    joined = read(file, columns={"dialog": "day,chat"})
    assert joined.dialogs == [["1: a", "0> b"], ["1: c", "0> d"]]


def test_a_reply_column_makes_a_tree_only_where_it_is_filled(tmp_path):
    def linked(*parents):
        rows = [
            f"1,{at},{p},{('user', 'bot')[at % 2]},{'abcd'[at]}" for at, p in enumerate(parents)
        ]
        return table(tmp_path, "chat,id,reply_to,role,text", *rows)

    assert read(linked("", "", "", 0)).dialogs == SPOKEN
    assert read(linked("", 0, 1, 0)).dialogs == [["1: a", "0> b", "1: c"], ["1: a", "0> d"]]
    with pytest.raises(UserError, match=r"--columns.parent 'reply_to'.*--columns.parent ''"):
        read(linked("", 0, "", 2))
    assert read(linked("", 0, "", 2), columns={"parent": ""}).dialogs == SPOKEN
