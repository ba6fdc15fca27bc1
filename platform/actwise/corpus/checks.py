"""The checks that can be made only once every file has been read."""

from actwise.corpus.log import ReadLog
from actwise.corpus.options import ReadOptions
from actwise.corpus.speakers import check_sides
from actwise.errors import UserError


def check_flags_were_used(log: ReadLog, options: ReadOptions) -> None:
    speakers = {
        name: None
        for file in log.files.values()
        for side in file.speakers.values()
        for name in side
    }
    no_speaker = f"no speaker has that name. Among them are {', '.join(list(speakers)[:12])}"
    no_table = "no source is a table. For nested JSON, add --columns.messages PATH"
    causes = {f"--assistant {name}": no_speaker for name in options.assistant}
    causes |= {f"--user {name}": no_speaker for name in options.user}
    causes |= {f"--where {rule}": "no row or record has that value there" for rule in options.where}
    causes |= {f"--columns.{role} {name}": no_table for role, name in options.columns if name}
    for role in ("acts", "state", "messages"):
        if name := getattr(options.columns, role):
            causes[f"--columns.{role} {name}"] = "no source has that column or key"
    if options.delimiter:
        causes["--delimiter"] = "no source is a CSV or TSV table"
    if not options.quotes:
        causes["--no-quotes"] = "no source is a CSV or TSV table"
    if options.day_first is not None:
        causes["--day_first"] = "no table is ordered by dates such as 01/02/2024"
    if options.newest_first is not None:
        causes["--newest_first"] = "no source is a table of turns"
    for flag, cause in causes.items():
        if flag not in log.used_flags:
            raise UserError(f"{flag} has no effect: {cause}.")


def check_speakers(log: ReadLog, options: ReadOptions) -> None:
    for name, file in log.files.items():
        check_sides(name, file, options)
