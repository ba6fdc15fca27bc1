"""A chat template as the tokens that it puts around the messages' own."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class ChatTemplate:
    """Lists by speaker have the assistant's entry first, and then the user's."""

    openings: list[list[int]]
    """By speaker: what precedes a first turn."""
    system_opening: list[int]
    system_closings: list[list[int]]
    """By speaker: what stands between a system prompt and a first turn. Empty if it takes none."""
    headers: list[list[int]]
    """By speaker: what ends the turn before, and opens this one."""
    reply_header: list[int]
    """The assistant's header when it is about to write. Some add an empty reasoning block then."""
    end: int
    """The token with which the assistant ends its turn."""
    task_header: list[int]
    """Follows the assistant's header where it is to write a state, so it does so nowhere else."""
    max_system_tokens: int
    source: str
    """The Jinja text, for exports."""
    special_tokens: dict[str, str]

    def for_tasks(self) -> ChatTemplate:
        assistant, user = self.headers
        return dataclasses.replace(
            self,
            headers=[assistant + self.task_header, user],
            reply_header=self.reply_header + self.task_header,
        )

    @property
    def tokens_per_turn(self) -> int:
        return max(map(len, [*self.headers, self.reply_header])) + len(self.task_header)

    def opening(self, speaker: int, system: Sequence[int]) -> list[int]:
        """All that precedes the first turn's words."""
        if not (len(system) and self.system_closings):
            return self.openings[speaker]
        prompt = system[: self.max_system_tokens]
        return [*self.system_opening, *prompt, *self.system_closings[speaker]]
