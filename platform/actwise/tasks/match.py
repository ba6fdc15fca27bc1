"""Match and SuccF1 (Lei et al. 2018), for CamRest, In-Car and users' own domains."""

import re
from collections.abc import Sequence

from actwise.corpus.text.spelling import DONT_CARE, PLACEHOLDER, State, tidy, words
from actwise.tasks.dialogs import Exchange
from actwise.tasks.domain import Domain

Pairs = Sequence[tuple[Sequence[Exchange], Sequence[Exchange]]]
"""Each dialog's turns by the system, and its gold turns."""

_FILLERS = re.compile(
    "good|great|quickest|shortest|route|week|fastest|nearest|next|closest|way|mile|activity"
    "|restaurant|appointment"
)
_FORGIVEN = re.compile("temperature|week|est |quick|reminder|near")


def bleu(replies: Sequence[str], references: Sequence[str], wrap: str = "{}") -> float:
    """Unsmoothed, on words. `wrap` adds the markers that some scorers count as words."""
    from sacrebleu.metrics.bleu import BLEU  # Slow to import, and only scoring needs it.

    texts = [
        [wrap.format(" ".join(words(tidy(t)))) for t in some] for some in (replies, references)
    ]
    metric = BLEU(tokenize="none", smooth_method="none", force=True)
    return float(metric.corpus_score(texts[0], texts[1:]).score)


def match(domain: Domain, dialogs: Pairs) -> float:
    """The percentage of dialogs whose state is right at their last reply with a placeholder, or
    at their end in a task that has no placeholders."""
    verdicts, ends_count = [], not has_placeholders(dialogs)
    for turns, gold in dialogs:
        if not (offers := [t for t in gold if ends_count or PLACEHOLDER.search(t.reply)]):
            continue
        last = [turn for turn in turns if PLACEHOLDER.search(turn.reply)] or turns
        found, wanted = (known(domain, some[-1].state or {}) for some in (last, offers))
        if wanted:
            verdicts.append(_alike(found, wanted) if domain.task == "kvret" else found == wanted)
    return 100 * sum(verdicts) / max(len(verdicts), 1)


def has_placeholders(dialogs: Pairs) -> bool:
    return any(PLACEHOLDER.search(turn.reply) for _, gold in dialogs for turn in gold)


def success_f1(dialogs: Pairs) -> float | None:
    """Of the kinds of placeholder in each dialog's replies, but for names. None if the true
    replies have none."""
    hits = claims = expected = 0
    for pair in dialogs:
        found, wanted = (
            {slot.partition("_")[0] for t in turns for slot in PLACEHOLDER.findall(t.reply)}
            - {"name"}
            for turns in pair
        )
        hits, claims = hits + len(found & wanted), claims + len(found) + len(wanted)
        expected += len(wanted)
    return 200 * hits / claims if expected else None


def known(domain: Domain, state: State) -> dict[tuple[str, str], str]:
    """A state's constraints. A benchmark's scorer drops values that are not in its ontology."""
    return {
        (name, slot): value
        for name, slots in state.items()
        for slot, value in slots.items()
        if value != DONT_CARE and (domain.task == "own" or value in domain.values)
    }


def _alike(*states: dict[tuple[str, str], str]) -> bool:
    """In-Car's test: each value has a loose partner on the other side, whatever its slot."""
    ours, theirs = ({_FILLERS.sub("", v).strip() for v in s.values()} - {""} for s in states)
    return all(
        _FORGIVEN.search(value) or any(_partners(value, other) for other in others)
        for values, others in ((ours, theirs), (theirs, ours))
        for value in values
    )


def _partners(one: str, other: str) -> bool:
    ends = [(text.split()[0], text.split()[-1]) for text in (one, other)]
    return one in other or other in one or any(a == b for a, b in zip(*ends))
