"""A task model in use: its messages also carry the state and what the look-up found."""

import itertools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from actwise.batches.layouts import Example
from actwise.corpus.provenance import MODEL_LABELED, STATE_MARK, add_acts, is_mark
from actwise.corpus.text.orthography import as_written, literals_in
from actwise.corpus.text.spelling import PLACEHOLDER, tidy
from actwise.errors import UserError
from actwise.inference.dialog_model import (
    ChatMessage,
    DialogInput,
    DialogModel,
    Texts,
    content_key,
    spoken,
)
from actwise.inference.rollout import as_tokens, infer, read_answer
from actwise.recipes.base import Recipe, with_reply
from actwise.recipes.task.supervised import Supervised
from actwise.shards.turn import ASSISTANT, USER, Turn
from actwise.tasks.dialogs import Act, Exchange, TaskDialog
from actwise.tasks.domain import Entity

_SHOWN_ENTITIES = 5


def dialog_model(recipe: Recipe) -> DialogModel:
    return TaskModel(recipe) if isinstance(recipe, Supervised) else DialogModel(recipe)


class TaskModel(DialogModel):
    recipe: Supervised

    def __init__(self, recipe: Supervised) -> None:
        super().__init__(recipe)
        self._has_case = False  # A task's text is lower-cased, whatever its tokenizer.

    def use_entities(self, entities: dict[str, list[Entity]]) -> None:
        """Answer from these rows of each domain, in place of those that it was trained with."""
        self.recipe.use_entities(entities)

    def answers(
        self, examples: Sequence[Example], contexts: Sequence[Texts], **decoding: Any
    ) -> list[ChatMessage]:
        recipe, settings = self.recipe, self.recipe.decoding.changed(**decoding)
        written = recipe.respond(examples, settings)
        messages = list(map(self._message, examples, contexts, written))
        # A reply whose every sentence had a placeholder without a value is written anew.
        if empty := [at for at, m in enumerate(messages) if m["template"] and not m["content"]]:
            again = recipe.respond([examples[at] for at in empty], settings, placeholders=False)
            for at, tokens in zip(empty, again):
                messages[at] = self._message(examples[at], contexts[at], tokens)
        return messages

    def _message(self, example: Example, context: Texts, tokens: list[int]) -> ChatMessage:
        recipe, domain = self.recipe, self.recipe.codec.domain
        answer = read_answer(recipe, "", tokens)
        active = recipe.active(example.turns[: example.replies[-1]], answer.state or {})
        state = {
            name: {
                slot: as_written(value, context) if literals_in(value) else value
                for slot, value in slots.items()
            }
            for name, slots in (answer.state or {}).items()
        }
        found = domain.found(active, state)
        filled = domain.fill(self.spelt(answer.reply, context), active, state)
        sentences = re.split(r"(?<=[.!?])\s+", filled)
        return {
            "role": "assistant",
            "content": " ".join(s for s in sentences if not PLACEHOLDER.search(s)),
            "acts": list(dict.fromkeys(act.name for act in answer.acts)),
            "state": state,
            "matches": None if found is None else len(found),
            "entities": (found or [])[:_SHOWN_ENTITIES],
            "template": answer.reply,
            "plan": [list(act) for act in answer.acts],
        }

    def _add_labels(self, dialogs: list[list[ChatMessage]]) -> None:
        """Each reply gains its state and acts, unless a person has given the dialog states."""
        tasks, replies = [], []
        for messages in dialogs:
            if any("state" in m and not is_mark(m.get(STATE_MARK)) for m in messages):
                continue
            turns = spoken(messages)
            turns = turns[turns[0]["role"] != "user" :]
            pairs = list(zip(turns[::2], turns[1::2]))
            delexicalize = self.recipe.codec.domain.delexicalize
            exchanges = [Exchange(tidy(u["content"]), delexicalize(a["content"])) for u, a in pairs]
            tasks.append(TaskDialog("", exchanges))
            replies += [messages[answer["at"]] for _, answer in pairs]
        for reply, exchange in zip(replies, itertools.chain(*infer(self.recipe, tasks))):
            if acts := list(dict.fromkeys(act.name for act in exchange.acts)):
                add_acts(reply, acts)
            reply |= {"state": exchange.state, STATE_MARK: MODEL_LABELED}

    def _with_replies(self, dialog: DialogInput, replies: Sequence[str]) -> list[Example]:
        """Each follows the model's own state and acts."""
        recipe, codec = self.recipe, self.recipe.codec
        (example,) = self._examples([dialog])
        spans = codec.split(recipe.respond([example], recipe.decoding)[0])
        said = (codec.encode(Exchange("", codec.domain.delexicalize(text)), "") for text in replies)
        return [with_reply(example, codec.join(spans._replace(reply=s.reply))) for s in said]

    def _examples(self, dialogs: Sequence[DialogInput]) -> list[Example]:
        """The states of earlier turns are inferred, unless their messages are the model's own."""
        histories = [TaskDialog("", self._exchanges(dialog)) for dialog in dialogs]
        earlier = [TaskDialog("", history.exchanges[:-1]) for history in histories]
        unknown = [dialog for dialog in earlier if not dialog.is_labeled]
        for dialog, exchanges in zip(unknown, infer(self.recipe, unknown)):
            dialog.exchanges = exchanges
        examples = []
        for dialog, history in zip(earlier, histories):
            turns: list[Turn] = []
            for exchange in [*dialog.exchanges, history.exchanges[-1]]:
                turns.append(Turn(self._encode(exchange.user), USER))
                turns.append(
                    Turn(np.array(as_tokens(self.recipe, turns, exchange)), ASSISTANT, True)
                )
            examples.append(Example(turns, [len(turns) - 1], {}, content_key(turns)))
        return examples

    def _exchanges(self, dialog: DialogInput) -> list[Exchange]:
        messages = spoken(dialog)
        if messages[-1]["role"] != "user":
            raise UserError("A task model answers the user, so the dialog must end with the user.")
        messages = messages[messages[0]["role"] != "user" :]
        exchanges = [Exchange(tidy(message["content"])) for message in messages[::2]]
        for exchange, answer in zip(exchanges, messages[1::2]):
            if "template" in answer:
                exchange.reply = answer["template"]
                exchange.state = {
                    name: {slot: tidy(value) for slot, value in slots.items()}
                    for name, slots in answer["state"].items()
                }
                exchange.acts = [Act(*act) for act in answer["plan"]]
            else:
                exchange.reply = self.recipe.codec.domain.delexicalize(answer["content"])
        return exchanges
