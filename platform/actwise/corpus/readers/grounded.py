"""Dialogs that come with personas or knowledge, and pairs for natural language inference."""

import functools
import re
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from actwise.corpus.dialog import Dialog, Malformed, Message, noted
from actwise.corpus.formats import Origin, reader
from actwise.storage import Location

_NO_PASSAGE = "no_passages_used"
_GENDERS = {"male": "男", "female": "女"}


@reader("convai2", pattern=r"1 (your|partner's) persona: ", opening=b"1 ")
def convai2(record: str, origin: Origin) -> Dialog:
    facts, messages = [], []
    for line in filter(str.strip, record.splitlines()):
        if not (found := re.fullmatch(r"\d+ (?:(your|partner's) persona: )?(.*)", line)):
            raise Malformed("a line of the dialog does not start with its number")
        if found[1] == "your":
            facts.append(found[2])
        elif not found[1]:
            if len(fields := found[2].split("\t")) < 2:
                raise Malformed("a line of the dialog has no tab before its reply")
            messages += _exchange(fields[0].replace("__SILENCE__", ""), fields[1])
    return Dialog(noted(messages, persona=facts))


@reader("meta-dialogue", keys="meta dialogue")
def meta_dialogue(record: Any, origin: Origin) -> Dialog:
    """`meta` is a persona, or the sentence behind each reply. Each reply gets all of those."""
    pairs = [_exchange(*pair) for pair in record["dialogue"]]
    messages = [message for pair in pairs for message in pair]
    if all(isinstance(fact, str) for fact in record["meta"]):
        return Dialog(noted(messages, persona=record["meta"]))
    for (_, reply), chosen in zip(pairs, record["meta"]):
        noted([reply], chosen=chosen[:1])
    return Dialog(noted(messages, knowledge=sorted({s for some in record["meta"] for s in some})))


@reader("personaldialog", keys="dialog uid profile")
def personal_dialog(record: Any, origin: Origin) -> Dialog:
    texts = ["".join("".join(turn).split()) for turn in record["dialog"]]
    messages = [
        Message(f"peer {uid}", text) for uid, text in zip(record["uid"], texts, strict=True)
    ]
    profiles = [record["profile"][uid] for uid in record["uid"]]
    if "golden_response" in record:
        profiles.append(record.get("responder_profile") or record["response_profile"])
        for message in messages:
            message.learn = False
        messages.append(Message("responder", "".join("".join(record["golden_response"]).split())))
    for message, profile in zip(messages, profiles):
        facts = {
            "性别": _GENDERS.get(profile["gender"], profile["gender"]),
            "地区": profile["loc"],
            "兴趣": "".join(profile["tag"]),
        }
        noted([message], persona=[f"{name}：{fact or '未知'}" for name, fact in facts.items()])
    return Dialog(messages)


@reader("cmu-dog", keys="history docIdx uid whoSawDoc")
def cmu_dog(record: Any, origin: Origin) -> Dialog:
    """Only those who saw the document give replies to learn."""
    folder = origin.near("../../WikiData")
    if (document := _documents(folder).get(int(record["wikiDocumentIdx"]))) is None:
        raise Malformed("its document is not in WikiData/, which belongs beside Conversations/")
    messages, section = [], None
    for turn in record["history"]:
        messages.append(
            Message(turn["uid"], turn["text"], learn=turn["uid"] in record["whoSawDoc"])
        )
        if turn["docIdx"] != section and turn["text"].strip():
            section = turn["docIdx"]
            noted(messages[-1:], knowledge=list(_sentences(document[str(section)])))
    return Dialog(messages)


@functools.lru_cache(maxsize=1)
def _documents(folder: Location) -> dict[int, Any]:
    files = (file for file in folder.children() if file.name.endswith(".json"))
    documents = (msgspec.json.decode(file.read()) for file in files)
    return {int(document["wikiDocumentIdx"]): document for document in documents}


def _sentences(section: str | dict[str, Any]) -> Iterator[str]:
    for name, value in section.items() if isinstance(section, dict) else [("", section)]:
        for text in value if isinstance(value, list) else [value]:
            label = "" if name in ("", "introduction") else f"{name.replace('_', ' ')}: "
            yield from re.split(r"(?<=[a-z)]{2}[.!?])\s+(?=[A-Z])", label + text.strip())


@reader("wizard", keys="chosen_topic dialog speaker retrieved_passages")
def wizard_of_wikipedia(record: Any, origin: Origin) -> Dialog:
    """Candidates are sorted by their text, so that their order says nothing of the choice."""
    topic, turns = record["chosen_topic"], record["dialog"]
    messages = [Message("user", topic)]
    for at, turn in enumerate(turns):
        messages.append(Message("wizard" if "Wizard" in turn["speaker"] else "user", turn["text"]))
        if "Wizard" in turn["speaker"]:
            passages = {topic: record["chosen_topic_passage"]}
            for earlier in reversed(turns[max(0, at - 2) : at]):
                for passage in earlier["retrieved_passages"]:
                    passages = passage | passages
            titled = {s: f"{title}: {s}" for title, some in passages.items() for s in some}
            checked = (turn.get("checked_sentence") or {}).values()
            noted(
                messages[-1:],
                knowledge=sorted([_NO_PASSAGE, *titled.values()]),
                chosen=[titled.get(sentence, sentence) for sentence in checked],
            )
    return Dialog(messages)


@reader("nli", keys="gold_label sentence1 sentence2")
def nli(record: Any, origin: Origin) -> Dialog:
    """SNLI and MNLI. Neutral pairs have no use, and are dropped as having no reply."""
    return _inference(record["sentence1"], record["sentence2"], record["gold_label"])


@reader("nli-tsv", pattern=r"(?!)", file_name=r"nli_(positive|negative)\.tsv(\.\w+)?")
def nli_tsv(line: str, origin: Origin) -> Dialog:
    if len(fields := line.split("\t")) != 2:
        raise Malformed("expected a premise, one tab and a hypothesis")
    entails = "positive" in origin.file.base_name.lower()
    return _inference(fields[0], fields[1], "entailment" if entails else "contradiction")


def _inference(premise: str, hypothesis: str, relation: str) -> Dialog:
    if relation not in ("entailment", "contradiction"):
        return Dialog([])
    messages = _exchange(premise, hypothesis)
    noted(messages[1:], **{relation: [relation]})
    return Dialog(messages, thread=premise)


def _exchange(*texts: str) -> list[Message]:
    roles: Iterable[str] = ("user", "assistant")
    return [Message(role, text) for role, text in zip(roles, texts)]
