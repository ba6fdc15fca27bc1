"""Flattens JSON records into rows, and finds the lists of messages within them."""

from collections.abc import Iterator, Sequence
from typing import Any

from actwise.corpus.dialog import SPLIT_NAMES
from actwise.corpus.options import Columns
from actwise.corpus.tables import columns
from actwise.corpus.text.roles import Role, usual_role

Fields = dict[str, Any]
"""Values under their dotted keys."""
EVERY_KEY = "*"
"""In a path, every value of an object whose keys are ids."""
_SEARCH_DEPTH = 4
_SEARCH_ITEMS = 20


def flattened(record: Fields, prefix: str = "") -> Fields:
    """An object's fields, with those of the objects within it added under dotted keys."""
    if not prefix and dict not in map(type, record.values()):
        return record
    fields = {}
    for key, value in record.items():
        fields[prefix + key] = value
        if type(value) is dict:
            fields |= flattened(value, f"{prefix}{key}.")
    return fields


def message_lists(node: Any, path: Sequence[str]) -> Iterator[tuple[Fields, list[Fields]]]:
    """Each list of messages at the path, with the other fields of the objects on the way to it."""
    for inherited, slots in _slot_lists(node, path, {}):
        yield inherited, [flattened(_as_object(holder[key])) for holder, key in slots]


def editable_messages(node: Any, path: Sequence[str]) -> list[Fields]:
    """The record's own messages, in the order of `message_lists`. Each becomes an object."""
    slots = [slot for _, some in _slot_lists(node, path, {}) for slot in some]
    for holder, key in slots:
        holder[key] = _as_object(holder[key])
    return [holder[key] for holder, key in slots]


def _slot_lists(
    node: Any, path: Sequence[str], inherited: Fields
) -> Iterator[tuple[Fields, list[tuple[Any, Any]]]]:
    """A slot is a list or an object, and the index or key at which it holds a message."""
    if not path:
        if items := _items(node):
            keys = node if isinstance(node, dict) else range(len(items))
            yield inherited, [(node, key) for key in keys]
    elif isinstance(node, list):
        holders = [item for item in node if isinstance(item, dict)]
        values = [holder.get(path[0]) for holder in holders]
        if len(path) == 1 and any(isinstance(v, dict) and not _is_map(v) for v in values):
            # As in `events.message`: each item of the list holds one message.
            yield (
                inherited,
                [(h, path[0]) for h, value in zip(holders, values) if value is not None],
            )
            return
        for item in node:
            yield from _slot_lists(item, path, inherited)
    elif isinstance(node, dict) and path[0] == EVERY_KEY:
        for key, value in node.items():
            yield from _slot_lists(value, path[1:], inherited | _split(key))
    elif isinstance(node, dict) and path[0] in node:
        others = {key: value for key, value in node.items() if key != path[0]}
        beside = {k: v for k, v in flattened(others).items() if not isinstance(v, list | dict)}
        yield from _slot_lists(node[path[0]], path[1:], inherited | beside | _split(path[0]))


def find_paths(records: Sequence[Any], given: Columns) -> list[str]:
    """The paths at which these records have lists of messages with a speaker and a text."""
    found = []
    for path in dict.fromkeys(path for record in records for path in _list_paths(record, ())):
        keys = {
            key: None
            for record in records
            for _, messages in message_lists(record, path)
            for message in messages[:_SEARCH_ITEMS]
            for key, value in message.items()
            if not _holds_records(value)
        }
        if columns.is_header(list(keys), given):
            found.append(".".join(path))
    return found


def list_paths(records: Sequence[Any]) -> list[str]:
    """The paths of all lists of objects, for the user to choose from."""
    return list(dict.fromkeys(".".join(p) for record in records for p in _list_paths(record, ())))


def _list_paths(node: Any, path: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    items = _items(node)
    if path and any(isinstance(item, dict) or _is_pair(item) for item in items[:_SEARCH_ITEMS]):
        yield path
    if len(path) == _SEARCH_DEPTH:
        return
    if isinstance(node, list):
        for item in items[:_SEARCH_ITEMS]:
            if isinstance(item, dict):
                yield from _list_paths(item, path)
    elif isinstance(node, dict):
        has_ids = 2 * sum(any(map(str.isdigit, key)) for key in node) > len(node)
        is_keyed = (has_ids and _is_map(node)) or set(node) <= set(SPLIT_NAMES)
        for key, value in list(node.items())[: _SEARCH_ITEMS if is_keyed else None]:
            yield from _list_paths(value, (*path, EVERY_KEY if is_keyed else key))


def _items(node: Any) -> list[Any]:
    if isinstance(node, dict):
        return list(node.values()) if _is_map(node) else []
    return node if isinstance(node, list) else []


def _is_map(node: Fields) -> bool:
    """Whether an object's keys are ids: its values are all lists, or objects with shared keys."""
    values = list(node.values())[:_SEARCH_ITEMS]
    if len(values) < 2 or not all(isinstance(value, dict | list) for value in values):
        return False
    items = [value[0] if isinstance(value, list) and value else value for value in values]
    if not all(isinstance(item, dict) for item in items):
        return False
    # The last item may be cut short, since recognition reads only the start of a file.
    *shared, shared_by_last = (len(item.keys() & items[0].keys()) for item in items)
    return 2 * min(shared) > len(items[0]) and shared_by_last > 0


def _holds_records(value: Any) -> bool:
    """Whether a value is a list of objects that are not the parts of a text."""
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, dict) and "text" not in first


def _is_pair(item: Any) -> bool:
    """Whether a list is like `["agent", "Hello"]`."""
    is_texts = isinstance(item, list) and len(item) == 2 and all(type(x) is str for x in item)
    return is_texts and usual_role(item[0]) != Role.UNKNOWN


def _as_object(item: Any) -> Fields:
    if isinstance(item, dict):
        return item
    if isinstance(item, list) and len(item) == 2:
        return {"speaker": item[0], "text": item[1]}
    if isinstance(item, list):
        return {str(number): value for number, value in enumerate(item, 1)}
    return {} if item is None else {"text": item}


def _split(key: str) -> Fields:
    return {"split": key} if key.lower() in SPLIT_NAMES else {}
