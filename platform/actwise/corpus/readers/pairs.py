"""Folds consecutive (context, reply) lines back into dialogs with exactly the same examples."""

from collections.abc import Iterable, Iterator, Sequence

from actwise.corpus.dialog import Dialog, Message, Pair


def continues(earlier: Pair, later: Pair) -> bool:
    """Whether the later context starts with all of the earlier example."""
    known = len(earlier.turns)
    return len(later.turns) > known and later.turns[:known] == earlier.turns


def fold(pairs: Iterable[tuple[int, Pair]]) -> Iterator[Dialog]:
    first_line, last = 0, None
    replies: dict[int, Sequence[str] | None] = {}
    for line, pair in pairs:
        known = len(last.turns) if last is not None and continues(last, pair) else 0
        if not all(map(str.strip, pair.turns[known:])):  # Closing a gap would change who spoke.
            yield Dialog([], line=line)
            continue
        if not known:
            if last is not None:
                yield _dialog(last.turns, replies, first_line)
            first_line, replies = line, {}
        last = pair
        for at in (len(pair.turns) - 1,) if pair.learn is None else pair.learn:
            replies[at] = pair.acts
    if last is not None:
        yield _dialog(last.turns, replies, first_line)


def _dialog(turns: list[str], replies: dict[int, Sequence[str] | None], line: int) -> Dialog:
    """These formats have no speakers. If only one side ever replies, it is the assistant."""
    sides = {at % 2 for at in replies}
    names = ("a", "b")
    if len(sides) == 1:
        names = ("user", "assistant") if 1 in sides else ("assistant", "user")
    messages = [
        Message(names[at % 2], text, replies.get(at), at in replies)
        for at, text in enumerate(turns)
    ]
    return Dialog(messages, line=line)
