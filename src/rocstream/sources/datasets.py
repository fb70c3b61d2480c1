"""A Parquet dataset's files, to read directly: its scanner holds too much, and casts types."""

from difflib import get_close_matches
from typing import Any

import pyarrow as pa
from pyarrow import dataset

from rocstream.columns.batch import file_errors
from rocstream.sources.files import File, with_status
from rocstream.sources.formats import PARQUET


def parquet_files(source: Any) -> list[File] | None:
    """None where only the dataset's own scanner can read it."""
    kind = getattr(source, "format", None)
    if not isinstance(kind, dataset.ParquetFileFormat) or _decrypts(kind):
        return None
    try:
        fragments = list(source.get_fragments())
    except ValueError:
        return None  # it carries a filter that only its scanner knows
    if any(fragment.filesystem is None for fragment in fragments):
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


def _decrypts(kind: Any) -> bool:
    settings = ("parquet_decryption_config", "decryption_properties")
    try:
        return any(getattr(kind.default_fragment_scan_options, name, None) for name in settings)
    except NotImplementedError:  # this pyarrow was built without encryption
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
