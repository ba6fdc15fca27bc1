"""A model-written domain of one's own: dialogs with states, and a table of entities."""

import json
import random

COLOURS, SIZES = ["red", "blue", "green"], ["small", "large"]
NAMES = ["ash", "birch", "cedar", "elm", "fir"]
ITEMS = [
    {"name": name, "colour": colour, "size": size, "price": f"{20 + 5 * at} euros"}
    for at, (name, (colour, size)) in enumerate(
        zip(NAMES, ((colour, size) for colour in COLOURS for size in SIZES))
    )
]
"""There is no large green one."""
OPENINGS = ["i want a", "please find a", "is there a", "show me a", "i need a"]
FILLERS = ["", "hello", "well", "today", "now"]
_OTHERS = "chair which one we have none the how much it costs euros thanks goodbye ? size colour"
WORDS = {*COLOURS, *SIZES, *NAMES, *" ".join([*OPENINGS, *FILLERS, _OTHERS]).split()}


def dialog(rng):
    colour, size = rng.choice(COLOURS), rng.choice(SIZES)
    state = {"colour": colour, "size": size}
    found = next((item for item in ITEMS if state.items() <= item.items()), None)
    opening = f"{rng.choice(FILLERS)} {rng.choice(OPENINGS)} {colour} chair".strip()
    turns = [
        (opening, "which size ?", {"colour": colour}, "request"),
        (
            f"a {size} one",
            f"we have the {found['name']}" if found else "we have none",
            state,
            "offer",
        ),
    ]
    if found and rng.random() < 0.7:
        turns.append(("how much is it ?", f"it costs {found['price']}", state, "inform"))
    if rng.random() < 0.5:
        turns.append((f"thanks {rng.choice(FILLERS)}".strip(), "goodbye", state, "bye"))
    return [
        message
        for asked, answer, state, act in turns
        for message in (
            {"role": "user", "content": asked},
            {"role": "assistant", "content": answer, "state": state, "acts": [act]},
        )
    ]


def records(count=160):
    rng = random.Random(0)
    return [{"id": str(number), "messages": dialog(rng)} for number in range(count)]


def write(folder, dialogs=None):
    lines = [json.dumps(record) for record in dialogs or records()]
    (folder / "dialogs.jsonl").write_text("\n".join(lines))
    rows = [ITEMS[0].keys(), *(item.values() for item in ITEMS)]
    (folder / "chair.csv").write_text("\n".join(map(",".join, rows)))
    return {"task": "own", "data": str(folder / "dialogs.jsonl"), "db": str(folder / "chair.csv")}
