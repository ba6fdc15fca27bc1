"""A `ray.data.Dataset` as a source. Its workers write it as Parquet, which is read as usual."""

from actwise.cluster import connected
from actwise.corpus.io.files import File
from actwise.errors import UserError
from actwise.storage import Location


def write_files(dataset: object, name: str, folder: Location) -> list[File]:
    """The files are numbered parts, so that a dialog's rows may lie in any of the blocks."""
    import ray.data

    if not isinstance(dataset, ray.data.Dataset):
        raise UserError(
            f"A source is a path, a URI or a ray.data.Dataset, not a {type(dataset).__name__}."
        )
    folder.remove()
    # The order of the rows may be the order of the turns.
    execution = dataset.context.execution_options
    preserved_order, execution.preserve_order = execution.preserve_order, True
    try:
        with connected():
            dataset.write_parquet(folder.path, filesystem=folder.filesystem)
    finally:
        execution.preserve_order = preserved_order
    if not (written := folder.children()):
        raise UserError(f"{name} has no rows.")
    files = []
    for number, location in enumerate(written):
        part = f"{name}/part-{number:05}"
        files.append(File(location, part, part, location.info().size, named=True, is_copy=True))
    return files
