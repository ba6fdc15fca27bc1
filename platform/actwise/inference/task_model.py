"""A task model in use: its messages also carry the state and what the look-up found."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from actwise.batches.layouts import Example
from actwise.corpus.provenance import MODEL_LABELED, STATE_MARK, add_acts, is_mark
from actwise.corpus.text.spelling import tidy
from actwise.errors import UserError
from actwise.inference.dialog_model import (
    ChatMessage,
    DialogInput,
    DialogModel,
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

    def use_entities(self, entities: dict[str, list[Entity]]) -> None:
        """Answer from these rows of each domain, in place of those that it was trained with."""
        self.recipe.use_entities(entities)

    def answers(self, examples: Sequence[Example], **decoding: Any) -> list[ChatMessage]:
        recipe, domain = self.recipe, self.recipe.codec.domain
        written = recipe.respond(examples, recipe.decoding.changed(**decoding))
        messages = []
        for example, tokens in zip(examples, written):
            answer = read_answer(recipe, "", tokens)
            state = answer.state or {}
            active = recipe.active(example.turns[: example.replies[-1]], state)
            found = domain.matches(active, state)
            messages.append(
                {
                    "role": "assistant",
                    "content": domain.fill(answer.reply, active, state),
                    "acts": list(dict.fromkeys(act.name for act in answer.acts)),
                    "state": state,
                    "matches": None if found is None else len(found),
                    "entities": (found or [])[:_SHOWN_ENTITIES],
                    "template": answer.reply,
                    "plan": [list(act) for act in answer.acts],
                }
            )
        return messages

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
                exchange.reply, exchange.state = answer["template"], answer["state"]
                exchange.acts = [Act(*act) for act in answer["plan"]]
            else:
                exchange.reply = self.recipe.codec.domain.delexicalize(answer["content"])
        return exchanges
