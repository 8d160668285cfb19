"""Reads a click log in Criteo's format: a label, 13 integers and 26 categories to a line."""

import collections
import itertools
import lzma
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from pandas.io.common import get_handle

from python.examples.program import DataError

NUM_COUNTS, NUM_CATEGORIES = 13, 26
NUM_FIELDS = 1 + NUM_COUNTS + NUM_CATEGORIES
HOLD_OUT_EVERY = 5

_WANTED = (
    ["0 or 1"] + ["an integer or empty"] * NUM_COUNTS + ["hexadecimal or empty"] * NUM_CATEGORIES
)
_NUMBER = r"[-+]?[0-9]+(?:\.[0-9]*)?(?:[eE][-+]?[0-9]+)?"
_VALUES = [_NUMBER] + [f"(?:{_NUMBER})?"] * NUM_COUNTS + ["[0-9a-fA-F]*"] * NUM_CATEGORIES
_FIELDS = [f' *(?:{value}|" *{value} *") *' for value in _VALUES]
_BLANK = r'(?:[ \t\r\n]|" *")*'
_LINE = "\t".join(_FIELDS) + f"(?:\t{_BLANK})?[\r\n]*"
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
        for records in _parsed_chunks(path):
            fifth = (rows + 1 + np.arange(len(records))) % HOLD_OUT_EVERY == 0
            train.write(records[~fifth].tobytes())
            held_out.write(records[fifth].tobytes())
            rows += len(records)
    if rows < HOLD_OUT_EVERY:
        raise DataError(f"has {rows} rows, but at least {HOLD_OUT_EVERY} are needed")
    return Log(names[0], names[1], rows)


def _parsed_chunks(path: Path) -> Iterator[NDArray[Any]]:
    """In order, with a few under way at once."""
    threads, chunks = len(os.sched_getaffinity(0)), _chunks(path)
    with ThreadPoolExecutor(threads) as pool:
        parsing = (pool.submit(_records, *chunk) for chunk in chunks)
        under_way = collections.deque(itertools.islice(parsing, threads))
        while under_way:
            under_way.extend(itertools.islice(parsing, 1))
            yield under_way.popleft().result()


def _chunks(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Lines, and the number of the first."""
    try:
        with get_handle(path, "r", encoding="utf-8-sig", compression="infer") as opened:
            for first in itertools.count(1, _CHUNK):
                if not (lines := list(itertools.islice(opened.handle, _CHUNK))):
                    return
                yield first, lines
    except UnicodeDecodeError:
        raise DataError(
            "is not UTF-8 text. Save it as that, or if it is compressed, end its name in .gz, "
            ".bz2, .xz or .zip"
        ) from None
    except (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError) as error:
        raise DataError(f"is cut short, damaged, or not what its name says: {error}") from None
    except (OSError, ValueError, ImportError) as error:
        raise DataError(f"cannot be read: {error}") from None


def _records(first: int, lines: list[str]) -> NDArray[Any]:
    """One for each line that is not blank."""
    is_blank, is_valid, numbers, ids = (each.numpy() for each in _parse(tf.constant(lines)))
    is_valid &= _are_in_range(numbers).all(axis=1)
    for row in np.flatnonzero(~(is_valid | is_blank))[:1]:
        raise DataError(f"line {first + row}: {_fault(lines[row])}")
    records = np.empty(is_valid.sum(), _RECORD)
    records["numbers"], records["ids"] = numbers[is_valid], ids[is_valid]
    return records


@tf.function(input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
def _parse(lines: tf.Tensor) -> tuple[tf.Tensor, ...]:
    """A line that is not valid gives the numbers and ids of one that has only empty fields."""
    is_valid = tf.strings.regex_full_match(lines, _LINE)
    bare = tf.strings.regex_replace(tf.strings.lower(lines), r'[ "\r\n]+', "")
    bare = tf.where(is_valid, bare, "\t" * (NUM_FIELDS - 1))
    defaults = [tf.constant(0, tf.float64)] * (1 + NUM_COUNTS) + [""] * NUM_CATEGORIES
    fields = tf.io.decode_csv(bare, defaults, "\t", select_cols=[*range(NUM_FIELDS)])
    # The same value means different things in different fields, and so does an empty one.
    tokens = (f"{n}=" + each for n, each in enumerate(fields[1 + NUM_COUNTS :]))
    ids = [tf.strings.to_hash_bucket_fast(each, 2**63 - 1) for each in tokens]
    is_blank = tf.strings.regex_full_match(lines, _BLANK)
    return is_blank, is_valid, tf.stack(fields[: 1 + NUM_COUNTS], 1), tf.stack(ids, 1)


def _are_in_range(numbers: NDArray[np.float64]) -> NDArray[np.bool_]:
    whole = (numbers == numbers.round()) & (np.abs(numbers) < 2**63)
    return np.column_stack([np.isin(numbers[:, 0], [0, 1]), whole[:, 1:]])


def _fault(line: str) -> str:
    fields = line.rstrip("\r\n").split("\t")
    if line.count('"') % 2:
        return "has a stray quote"
    if len(fields) < NUM_FIELDS or not re.fullmatch(_BLANK, "".join(fields[NUM_FIELDS:])):
        found = len(fields) if len(fields) < NUM_FIELDS else "more"
        return f"expected {NUM_FIELDS} tab-separated fields, but found {found}: {line[:40]!r}"
    valid = np.array([bool(re.fullmatch(*each)) for each in zip(_FIELDS, fields, strict=False)])
    texts = (each.strip(' "') or "0" for each in fields[: 1 + NUM_COUNTS])
    numbers = [float(text) if fits else np.nan for text, fits in zip(texts, valid, strict=False)]
    valid[: 1 + NUM_COUNTS] &= _are_in_range(np.array([numbers]))[0]
    column = int(valid.argmin())
    advice = "" if valid[: 1 + NUM_COUNTS].any() else ". A log has no header"
    return f"field {column + 1} must be {_WANTED[column]}, but is {fields[column][:40]!r}{advice}"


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
