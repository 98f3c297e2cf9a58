"""Parquet and Feather."""

from typing import Any

import pyarrow as pa

from engine.data.table import Table, plain
from engine.errors import UserError

from . import archives


def read_columnar(name: str, data: bytes) -> Table:
    kind = "Parquet" if data.startswith(b"PAR1") else "Feather"
    try:
        table = _read_parquet(name, data) if kind == "Parquet" else _read_feather(name, data)
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{name}: it cannot be read as {kind} ({error})") from None
    columns = [plain(column) for column in table.columns]
    return Table(name=name, columns=columns, names=table.column_names, format=kind)


def _read_parquet(name: str, data: bytes) -> Any:
    from pyarrow.parquet import ParquetFile

    file = ParquetFile(pa.BufferReader(data))
    about = file.metadata
    stored = sum(about.row_group(group).total_byte_size for group in range(about.num_row_groups))
    if max(stored, about.num_rows * about.num_columns * 8) > archives.MAX_BYTES:
        raise archives.too_large(name)
    return file.read()


def _read_feather(name: str, data: bytes) -> Any:
    if data.startswith(b"FEA1"):  # the first version, which is never compressed
        from pyarrow.feather import read_table

        return read_table(pa.BufferReader(data))
    file = pa.ipc.open_file(pa.BufferReader(data))
    batches, size = [], 0
    for number in range(file.num_record_batches):
        batches.append(file.get_batch(number))
        size += batches[-1].nbytes
        if size > archives.MAX_BYTES:
            raise archives.too_large(name)
    return pa.Table.from_batches(batches, file.schema)
