"""A Parquet dataset's files, to read directly: its scanner holds too much, and casts types."""

from difflib import get_close_matches
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import dataset

from rocstream.columns.batch import file_errors
from rocstream.sources.files import File, with_status
from rocstream.sources.formats import PARQUET
from rocstream.sources.names import split
from rocstream.sources.request import Request


def parquet_files(source: Any, request: Request) -> list[File] | None:
    """None where only the dataset's own scanner can read it."""
    if not isinstance(getattr(source, "format", None), dataset.ParquetFileFormat):
        return None
    try:
        fragments = list(source.get_fragments())
    except ValueError:
        return None  # it carries a filter that only its scanner knows
    if any(fragment.filesystem is None for fragment in fragments):
        return None
    with file_errors("the dataset", "Parquet"):
        if fragments and _is_encrypted(fragments[0], request):
            return None
    files = {}
    for fragment in fragments:
        with file_errors(path := fragment.path, "Parquet"):
            groups = [group.id for group in fragment.row_groups]
            some = groups if len(groups) < fragment.metadata.num_row_groups else None
            constants = _constants(source, fragment)
        file = File(fragment.filesystem, path, path, None, None, constants, some, PARQUET)
        files[path, *groups] = with_status([file])[0] if file.is_local else file
    return list(files.values())


def _is_encrypted(fragment: Any, request: Request) -> bool:
    """A dataset does not show its decryption settings, so try a row without them."""
    names = fragment.physical_schema.names
    wanted = [column for name, _ in request.named() for column in split(name, names)[0]]
    try:
        with fragment.open() as handle:
            reader = pq.ParquetFile(handle, buffer_size=1 << 16, pre_buffer=False)
            next(reader.iter_batches(1, columns=wanted + request.mentioned(names)), None)
    except OSError as error:
        return "crypt" in str(error)
    return False


def _constants(source: Any, fragment: Any) -> dict[str, pa.Array]:
    """The file's partition keys, and a null for each column that the dataset gained later."""
    keys, own = dataset.get_partition_keys(fragment.partition_expression), fragment.physical_schema
    # Beside a near name that the dataset lacks, a column is more likely misspelt than new.
    strangers = [name for name in own.names if name not in source.schema.names]
    return {
        field.name: pa.array([keys.get(field.name)], getattr(field.type, "value_type", field.type))
        for field in source.schema
        if field.name in keys
        or not (field.name in own.names or get_close_matches(field.name, strangers, cutoff=0.8))
    }
