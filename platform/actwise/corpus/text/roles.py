"""What a speaker's name says about the speaker."""

import functools
import re
import unicodedata
from enum import IntEnum

PERSON = "\x1f"
"""Joins a role to an id, as in f"customer{PERSON}17", to keep apart two people of one role."""
PRIVATE_NOTE, SYSTEM_PROMPT = "private note", "system prompt"
SYSTEM_NAMES = ("system", "developer")

_ASSISTANTS = re.compile(
    "assistant|agent|bot|chatbot|gpt|chatgpt|bard|bing|model|ai|sys|wizard|operator|support|"
    "advisor|adviser|representative|rep|staff|admin|teammate|team|helpdesk|outbound|outgoing|"
    "(human|live|support|virtual|ai|custom)(agent|assistant|bot)|"
    "therapist|counsell?or|supporter|doctor|tutor|teacher|recommender"
)
_USERS = re.compile(
    "user|usr|human|customer|client|caller|visitor|guest|driver|contact|lead|enduser|requester|"
    "consumer|prompter|inbound|incoming|patient|student|seeker"
)
_NOT_SPEECH = re.compile(
    "system(prompt|message|event)?|developer|observation|ipython|action|event|activity|"
    "(tool|function|api|plugin|search|execution|code)(call|response|result|output|return|use)s?|"
    "tools?|functions?|api|environment|retriever|retrieval|reasoning|thinking|thought|"
    "(private|internal)?note|whisper"
)


class Role(IntEnum):
    """What a speaker's name alone says. A named speaker is one that a flag gives."""

    UNKNOWN = 0
    USUAL_ASSISTANT = 1
    NAMED_ASSISTANT = 2
    USUAL_USER = 3
    NAMED_USER = 4
    NOT_SPEECH = 5


@functools.lru_cache(maxsize=2**16)
def plain_name(name: str) -> str:
    """Equal for names that differ in case, character width, spacing or punctuation."""
    return re.sub(r"[\W_]+", "", folded(name)) or name.strip()


def usual_role(name: str) -> Role:
    plain = plain_name(name.partition(PERSON)[0])
    if _ASSISTANTS.fullmatch(plain):
        return Role.USUAL_ASSISTANT
    if _USERS.fullmatch(plain):
        return Role.USUAL_USER
    return Role.NOT_SPEECH if _NOT_SPEECH.fullmatch(plain) else Role.UNKNOWN


def folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold().strip()
