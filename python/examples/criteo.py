"""Reads a click log in Criteo's format: a label, 13 integers and 26 categories to a line."""

import csv
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import tensorflow as tf
from numpy.typing import NDArray

from python.examples.program import DataError

NUM_COUNTS, NUM_CATEGORIES = 13, 26
NUM_FIELDS = 1 + NUM_COUNTS + NUM_CATEGORIES
HOLD_OUT_EVERY = 5

_WANTED = (
    ["0 or 1"] + ["an integer or empty"] * NUM_COUNTS + ["hexadecimal or empty"] * NUM_CATEGORIES
)
_NUMBER = r"[-+]?[0-9]{1,18}(\.[0-9]{0,18})?([eE][-+]?[0-9]{1,2})?"
_SPARE_COLUMNS = 8  # For trailing tabs, and to see a line that is too long.
_CHUNK = 8192
_RECORD = np.dtype([("numbers", "<f4", 1 + NUM_COUNTS), ("ids", "<i8", NUM_CATEGORIES)])


class Log(NamedTuple):
    """Two files of records, which any machine streams without Python and without parsing."""

    train: str
    held_out: str
    rows: int

    def batches(self, batch_size: int, *, held_out: bool) -> tf.data.Dataset:
        """Batches of `({"counts", "ids"}, clicks)`, from every fifth row or from all the others."""
        path = self.held_out if held_out else self.train
        records = tf.data.FixedLengthRecordDataset(path, _RECORD.itemsize)
        return records.batch(_CHUNK).map(_decode).prefetch(2).rebatch(batch_size)


def read(path: Path, folder: str | Path) -> Log:
    """Copies the rows into `folder`, or raises a DataError that names the first malformed line."""
    names, rows = [tf.io.gfile.join(folder, name) for name in ("train.rows", "held_out.rows")], 0
    tf.io.gfile.makedirs(folder)
    with tf.io.gfile.GFile(names[0], "wb") as train, tf.io.gfile.GFile(names[1], "wb") as held_out:
        for chunk in _chunks(path):
            records = _records(chunk)
            fifth = (rows + 1 + np.arange(len(records))) % HOLD_OUT_EVERY == 0
            train.write(records[~fifth].tobytes())
            held_out.write(records[fifth].tobytes())
            rows += len(records)
    if rows < HOLD_OUT_EVERY:
        raise DataError(f"has {rows} rows, but at least {HOLD_OUT_EVERY} are needed")
    return Log(names[0], names[1], rows)


def _chunks(path: Path) -> Iterator[pd.DataFrame]:
    """A row of text for each line, with None for the fields that it lacks."""
    try:
        with pd.read_csv(
            path,
            sep="\t",
            names=range(NUM_FIELDS + _SPARE_COLUMNS),
            index_col=False,
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,  # So that the index counts lines.
            skipinitialspace=True,
            encoding="utf-8-sig",
            engine="python",  # The faster one fills a short line up with empty fields, unseen.
            chunksize=_CHUNK,
        ) as chunks:
            yield from chunks
    except UnicodeDecodeError:
        raise DataError(
            "is not UTF-8 text. Save it as that, or if it is compressed, end its name in .gz, "
            ".bz2, .xz or .zip"
        ) from None
    except (csv.Error, pd.errors.ParserError) as error:
        raise DataError(
            f"has a stray quote, or a line of far more than {NUM_FIELDS} fields ({error})"
        ) from None
    except (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError) as error:
        raise DataError(f"is cut short, damaged, or not what its name says: {error}") from None
    except (OSError, ValueError, ImportError) as error:
        raise DataError(f"cannot be read: {error}") from None


def _records(chunk: pd.DataFrame) -> NDArray[Any]:
    """One for each line that is not blank."""
    text = chunk.to_numpy()
    absent = pd.isna(text)
    fields = tf.strings.strip(tf.constant(np.where(absent, "", text), tf.string))
    filled = (fields != "").numpy()
    numbers, categories = (
        _numbers(fields[:, : 1 + NUM_COUNTS]),
        fields[:, 1 + NUM_COUNTS : NUM_FIELDS],
    )
    valid = np.column_stack(
        [
            np.isin(numbers[:, 0], [0, 1]) & filled[:, 0],
            ((numbers == numbers.round()) & (np.abs(numbers) < 2**63))[:, 1:],
            tf.strings.regex_full_match(categories, "[0-9a-fA-F]*"),
        ]
    )
    fits = ~absent[:, NUM_FIELDS - 1] & ~filled[:, NUM_FIELDS:].any(axis=1)
    kept = filled.any(axis=1)
    for row in np.flatnonzero(kept & ~(fits & valid.all(axis=1)))[:1]:
        line = text[row, ~absent[row]].tolist()
        fault = _wrong_field(line, valid[row]) if fits[row] else _wrong_length(line)
        raise DataError(f"line {chunk.index[row] + 1}: {fault}")

    # The same value means different things in different fields, and so does an empty one.
    tokens = tf.constant([f"{n}=" for n in range(NUM_CATEGORIES)]) + tf.strings.lower(categories)
    records = np.empty(len(text), _RECORD)
    records["numbers"], records["ids"] = numbers, tf.strings.to_hash_bucket_fast(tokens, 2**63 - 1)
    return records[np.flatnonzero(kept)]


def _numbers(fields: tf.Tensor) -> NDArray[np.float64]:
    """An empty field gives 0, and one that is no number NaN."""
    others = tf.where(fields == "", "0", "nan")
    fields = tf.where(tf.strings.regex_full_match(fields, _NUMBER), fields, others)
    return np.asarray(tf.strings.to_number(fields, tf.float64))


def _wrong_length(line: list[str]) -> str:
    found = len(line) if len(line) < NUM_FIELDS else "more"
    start = "\t".join(line)[:40]
    return f"expected {NUM_FIELDS} tab-separated fields, but found {found}: {start!r}"


def _wrong_field(line: list[str], valid: NDArray[np.bool_]) -> str:
    column = int(valid.argmin())
    advice = "" if valid[: 1 + NUM_COUNTS].any() else ". A log has no header"
    return f"field {column + 1} must be {_WANTED[column]}, but is {line[column][:40]!r}{advice}"


def _decode(records: tf.Tensor) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
    start = _RECORD["numbers"].itemsize
    numbers = tf.io.decode_raw(records, tf.float32, fixed_length=start)
    ids = tf.strings.substr(records, start, _RECORD["ids"].itemsize)
    ids = tf.io.decode_raw(ids, tf.int64, fixed_length=_RECORD["ids"].itemsize)
    return {"counts": tf.math.log1p(tf.maximum(numbers[:, 1:], 0)), "ids": ids}, numbers[:, 0]


def generate(folder: Path, rows: int = 10_000) -> Path:
    """Writes a log in which a few fields of each kind decide the clicks."""
    rng = np.random.default_rng(0)
    counts = rng.geometric(0.1, (rows, NUM_COUNTS))
    categories = rng.zipf(1.3, (rows, NUM_CATEGORIES)) % 10_000
    logits = rng.normal(size=10_000)[categories[:, :4]].sum(axis=1) + np.log(counts[:, 0])
    clicks = rng.logistic(size=rows) < logits - np.quantile(logits, 0.75)
    path = folder / "clicks.tsv"
    formats = ["%d"] * (1 + NUM_COUNTS) + ["%08x"] * NUM_CATEGORIES
    np.savetxt(path, np.column_stack([clicks, counts, categories]), formats, delimiter="\t")
    return path
