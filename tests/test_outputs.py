import pytest

from actwise.errors import UserError
from actwise.outputs import FolderKind, check_file, output_file, output_folder
from actwise.storage import Location

BOX = FolderKind("a box", "box.json", r"box\.json|log\.txt|\.work|parts")


def fail_after_writing(folder, *names, inputs=()):
    with pytest.raises(RuntimeError), output_folder(folder, BOX, inputs):
        for name in names:
            (folder / name).write(b"ours")
        raise RuntimeError


@pytest.mark.parametrize("name", ["notes.txt", "log.txt", ".work/plan", "box.json"])
def test_a_folder_with_a_users_file_is_refused_and_left_alone(tmp_path, name):
    folder = Location.of(tmp_path)
    (folder / name).write(b"{}")
    with pytest.raises(UserError, match="is not a box"), output_folder(folder, BOX):
        pass
    assert [file for file in tmp_path.rglob("*") if file.is_file()] == [tmp_path / name]


def test_a_failed_command_may_be_run_again_until_a_foreign_file_appears(tmp_path):
    folder = Location.of(tmp_path)
    fail_after_writing(folder, "log.txt", ".work/draft")
    fail_after_writing(folder, "log.txt")
    (folder / "notes.txt").write(b"mine")
    with pytest.raises(UserError, match=r"holds notes\.txt"), output_folder(folder, BOX):
        pass


def test_a_command_that_wrote_nothing_leaves_no_folder(tmp_path):
    fail_after_writing(Location.of(tmp_path / "out"))
    assert not list(tmp_path.iterdir())


def test_an_input_in_the_folder_never_becomes_the_commands_own(tmp_path):
    folder = Location.of(tmp_path)
    (folder / "parts/a").write(b"mine")
    fail_after_writing(folder, "log.txt", inputs=[folder / "parts"])
    with pytest.raises(UserError, match="holds parts"), output_folder(folder, BOX):
        pass


def test_a_file_is_replaced_only_while_it_is_as_actwise_left_it(tmp_path):
    file = Location.of(tmp_path / "replies.jsonl")
    for text in ("first", "second"):
        with output_file(file) as draft:
            draft.write_text(text)
    assert file.read() == b"second"
    with pytest.raises(UserError, match="one of this command's inputs"):
        check_file(file, [Location.of(tmp_path)])
    file.write(b"corrected")
    with pytest.raises(UserError, match="has been changed since"), output_file(file):
        pass
    assert file.read() == b"corrected"
