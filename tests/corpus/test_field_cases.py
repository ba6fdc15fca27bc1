"""Files shaped as users have them, where they are at hand, against the counts given with them."""

import json
import shlex

import pytest

from actwise.cli.main import parse
from actwise.errors import UserError
from actwise.shards.ingest import ingest
from tests.corpus.helpers import CORPORA, options

CASES = CORPORA.with_name("field-cases")
EXPECTED = json.loads((CASES / "expected.json").read_text()) if CASES.exists() else {}
ASKED_FOR = {"chatwoot_messages.csv": "--assistant User"}


@pytest.mark.parametrize("name", EXPECTED)
def test_a_field_case_gives_its_counts(tmp_path, name):
    def counts(flags):
        config, _ = parse("ingest", [*shlex.split(flags), "--out", str(tmp_path)])
        chosen = config.model_dump(exclude_unset=True, exclude={"out", "sources"})
        return ingest([CASES / name], tmp_path, options(**chosen)).report["splits"]["train"]

    case = EXPECTED[name]
    if name in ASKED_FOR:
        with pytest.raises(UserError, match=ASKED_FOR[name].split()[0]):
            counts(case["flags"])
    found = counts(f"{case['flags']} {ASKED_FOR.get(name, '')}")
    expected = {key: case[key] for key in found if case.get(key) is not None}
    assert {key: found[key] for key in expected} == expected
