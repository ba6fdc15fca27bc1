"""Limits on input. Past one, ingest refuses at once."""

MIB = 2**20
RECORD_BYTES = 16 * MIB
DOCUMENT_BYTES = 1024 * MIB
"""A JSON document is read whole. JSON Lines has no such limit."""
EXPANSION = 200
EXPANSION_FLOOR_BYTES = 256 * MIB
ARCHIVE_FILES = 200_000
ARCHIVE_DEPTH = 3
TURNS = 2**16 - 1
TURN_BYTES = MIB
"""A tokenizer takes up to 400 times a text's size in memory."""
ACTS = 2**16 - 1


def expanded_bytes(packed_bytes: int) -> int:
    """The most that a compressed file or an archive may unpack to."""
    return max(EXPANSION_FLOOR_BYTES, EXPANSION * packed_bytes)


def sheet_cells(filled_cells: int) -> int:
    """The largest rectangle that a sheet's cells may span."""
    return max(2_000_000, 20 * filled_cells)
