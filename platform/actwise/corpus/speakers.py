"""Tells from their names which speakers are the assistant, the user, peers, or not speech."""

import functools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from actwise.corpus.block import Array, Block, distinct
from actwise.corpus.log import FileLog, ReadLog
from actwise.corpus.options import ReadOptions
from actwise.corpus.text.roles import PERSON, Role, folded, plain_name, usual_role
from actwise.errors import UserError

ASSISTANT, USER, PEER = range(3)
SIDES = ("assistant", "user", "peers")
_LISTED_SPEAKERS = 8


class Speakers:
    """A column of speakers, encoded as distinct `names` and each message's index among them."""

    def __init__(self, column: pa.Array, options: ReadOptions) -> None:
        self.names, self.codes = distinct(column)
        named = dict.fromkeys(map(plain_name, options.user), Role.NAMED_USER)
        named |= dict.fromkeys(map(plain_name, options.assistant), Role.NAMED_ASSISTANT)
        roles = [named.get(plain_name(name)) or usual_role(name) for name in self.names]
        self.role_of_name = np.array(roles, np.uint8)
        self.roles: Array = self.role_of_name[self.codes]

    @functools.cached_property
    def people(self) -> Array:
        """A number for each message's speaker, equal for `Agent` and `agent.`."""
        numbers: dict[str, int] = {}
        keys = (
            folded(name) if role == Role.UNKNOWN or PERSON in name else plain_name(name)
            for name, role in zip(self.names, self.role_of_name.tolist())
        )
        of_name = [numbers.setdefault(key, len(numbers)) for key in keys]
        people: Array = np.array(of_name, np.int64)[self.codes]
        return people

    @functools.cached_property
    def usual_user_names(self) -> Array:
        """A number for each usual name of the user, such as `user` or `contact`. Else -1."""
        numbers: dict[str, int] = {}
        of_name = [
            numbers.setdefault(plain_name(name.partition(PERSON)[0]), len(numbers))
            if role in (Role.USUAL_USER, Role.NAMED_USER) and usual_role(name) == Role.USUAL_USER
            else -1
            for name, role in zip(self.names, self.role_of_name.tolist())
        ]
        names: Array = np.array(of_name, np.int64)[self.codes]
        return names

    def listed(self, messages: Array) -> str:
        names = dict.fromkeys(_shown(self.names[code]) for code in self.codes[messages].tolist())
        return ", ".join(map(repr, list(names)[:_LISTED_SPEAKERS]))


def assign_sides(block: Block, speakers: Speakers, options: ReadOptions) -> Array:
    """Each message's side. A dialog whose names leave a doubt is refused."""
    roles, owners = speakers.roles, block.owners

    def in_dialog(wanted: Array) -> Array:
        found: Array = (np.bincount(owners[wanted], minlength=len(block.sizes)) > 0)[owners]
        return found

    def several(wanted: Array, values: Array) -> Array:
        """Whether the wanted messages of each message's dialog have different values."""
        one_value = np.zeros(len(block.sizes), np.int64)
        one_value[owners[wanted]] = values[wanted]
        return in_dialog(wanted & (values != one_value[owners]))

    def refuse(doubtful: Array, advice: str) -> None:
        if doubtful.any():
            dialog = owners[doubtful][0]
            names = speakers.listed(owners == dialog)
            raise UserError(f"{block.place(dialog)}: the speakers are {names}. {advice}")

    is_assistant = (roles == Role.USUAL_ASSISTANT) | (roles == Role.NAMED_ASSISTANT)
    is_user = (roles == Role.USUAL_USER) | (roles == Role.NAMED_USER)
    user_names = speakers.usual_user_names
    if user_names.max(initial=0) > 0:
        # Some help desks call their agents `User` and their customers `Contact`.
        is_usual = roles == Role.USUAL_USER
        is_user &= ~(is_usual & in_dialog((roles == Role.NAMED_USER) & (user_names >= 0)))
        refuse(
            several(is_user & is_usual, user_names),
            "Two of them are usual names for the customer. Name the one whose turns are the "
            "replies to learn with --assistant NAME, or give each as --user NAME.",
        )
    sides = np.where(is_assistant, ASSISTANT, USER).astype(np.uint8)
    is_unknown = ~is_assistant & ~is_user
    if not is_unknown.any():
        return sides

    has_assistant, has_user = in_dialog(is_assistant), in_dialog(is_user)
    has_named_user = in_dialog(roles == Role.NAMED_USER)
    # Once a bot has spoken, a further name may be a human agent's, a customer's or a tool's.
    is_crowded = several(is_unknown, speakers.people) & ~in_dialog(roles == Role.NAMED_ASSISTANT)
    refuse(
        is_unknown & has_assistant & ~has_named_user & (has_user | is_crowded),
        "Not all of their names tell a side. Name those whose turns are the replies to learn "
        "with --assistant NAME, or name the customers with --user NAME, so that all others "
        "answer. To leave a speaker out, pass --where 'COLUMN!=NAME'.",
    )
    sides[is_unknown & has_user] = ASSISTANT
    if options.peers is not False:
        sides[~has_user & ~has_assistant] = PEER
    return sides


def log_sides(block: Block, speakers: Speakers, sides: Array, log: ReadLog) -> None:
    """Record for each file who was taken for which side, and how the sides were told."""
    if not len(sides):
        return
    file_names, file_of_dialog = distinct(block.dialogs["file"])
    files = [log.file(name) for name in file_names]
    owners, names = block.owners, speakers.names
    keys = (file_of_dialog[owners].astype(np.int64) * len(SIDES) + sides) * len(names)
    found, counts = pc.value_counts(keys + speakers.codes).flatten()
    commonest = np.argsort(-counts.to_numpy(), kind="stable")
    by_side: dict[int, dict[str, int]] = {}
    for key, count in zip(found.take(commonest).to_pylist(), counts.take(commonest).to_pylist()):
        group, code = divmod(key, len(names))
        listed = by_side.setdefault(group, {})
        if len(listed) < _LISTED_SPEAKERS:
            listed[_shown(names[code])] = listed.get(_shown(names[code]), 0) + count
        if speakers.role_of_name[code] in (Role.NAMED_ASSISTANT, Role.NAMED_USER):
            files[group // len(SIDES)].expects_assistant = True
    for group, listed in by_side.items():
        files[group // len(SIDES)].add_speakers(SIDES[group % len(SIDES)], listed)

    opens = np.diff(owners, prepend=-1) != 0
    answers_a_peer = ~opens & (sides == PEER) & (np.diff(speakers.people, prepend=-1) != 0)
    is_guess = (sides == ASSISTANT) & (speakers.roles == Role.UNKNOWN)
    if is_guess.any():
        is_generic = np.array([plain_name(name) == "user" for name in names])[speakers.codes]
        is_guess &= np.isin(owners, owners[is_generic & (speakers.roles == Role.USUAL_USER)])
    kinds = {
        "with_assistant": sides == ASSISTANT,
        "of_peers": answers_a_peer,
        "guessed": is_guess,
        "opened_by_guess": is_guess & opens,
    }
    for kind, messages in kinds.items():
        dialogs = np.flatnonzero(np.bincount(owners[messages]))
        for at, count in enumerate(np.bincount(file_of_dialog[dialogs]).tolist()):
            files[at].count(**{kind: count})
    of_peers = owners[answers_a_peer]
    for dialog in of_peers[np.unique(file_of_dialog[of_peers], return_index=True)[1]]:
        messages = np.arange(*np.searchsorted(owners, [dialog, dialog + 1]))
        file = files[file_of_dialog[dialog]]
        example = f"{block.place(dialog)}: the speakers are {speakers.listed(messages)}"
        file.first_of_peers = file.first_of_peers or example


def check_sides(name: str, file: FileLog, options: ReadOptions) -> None:
    """Refuse a file that, taken as a whole, leaves a doubt about who is learnt."""
    if file.first_of_peers and options.peers is None and _may_be_support_log(file):
        raise UserError(
            f"{file.first_of_peers}, and no name tells who is the assistant. Name each speaker "
            "whose turns are the replies to learn with --assistant NAME. For dialogs that still "
            "have none, --no-peers drops them, and --peers learns every speaker's turns."
        )
    if 2 * file.counts.get("opened_by_guess", 0) > file.counts.get("guessed", 0):
        others = ", ".join(map(repr, file.speakers["assistant"]))
        raise UserError(
            f"{name}: most dialogs are opened not by 'user' but by {others}, and some help desks "
            "call their agents users. Pass --user user if 'user' is the customer, or "
            "--assistant user if its turns are the replies to learn."
        )


def _may_be_support_log(file: FileLog) -> bool:
    if file.expects_assistant or not file.is_table:
        return file.expects_assistant
    # The same two words in every dialog are roles, unless they only count, as A and B do.
    peers = file.speakers["peers"]
    stems = {plain_name(peer)[:-1] for peer in peers}
    has_roles = len(peers) == len(stems) == 2 and file.counts["of_peers"] > 2
    return has_roles or file.counts.get("with_assistant", 0) > 0


def _shown(name: str) -> str:
    return name.partition(PERSON)[0].strip()[:60]
