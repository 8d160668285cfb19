"""Streams a click log in Criteo's format: a label, 13 integers and 26 categories to a line."""

import re
from pathlib import Path

import numpy as np
import tensorflow as tf

from python.examples.program import DataError

NUM_COUNTS, NUM_CATEGORIES = 13, 26
HOLD_OUT_EVERY = 5

_FIELDS = (
    [("0 or 1", "[01]")]
    + [("an integer or empty", r"(?:-?[0-9]{1,18}(?:\.0*)?)?")] * NUM_COUNTS
    + [("hexadecimal or empty", "[0-9a-fA-F]*")] * NUM_CATEGORIES
)
_LINE = "\t".join(pattern for _, pattern in _FIELDS)


def check(path: Path) -> int:
    """Returns the number of rows, or raises a DataError that names the first malformed line."""
    rows = 0
    try:
        for numbers, lines in _chunks(path):
            for bad in tf.where(~tf.strings.regex_full_match(lines, _LINE))[:1, 0]:
                line = lines[bad].numpy().decode(errors="replace")
                raise DataError(f"line {numbers[bad]}: {_fault_in(line)}")
            rows += len(lines)
    except tf.errors.DataLossError as error:
        raise DataError(f"cannot be read as gzip: {error.message}") from None
    if rows < HOLD_OUT_EVERY:
        raise DataError(f"has {rows} rows, but at least {HOLD_OUT_EVERY} are needed")
    return rows


def batches(path: Path, batch_size: int, *, held_out: bool) -> tf.data.Dataset:
    """Batches of `({"counts", "ids"}, clicks)`, from every fifth row or from all the others."""

    def keep(
        rows_before: tf.Tensor, chunk: tuple[tf.Tensor, tf.Tensor]
    ) -> tuple[tf.Tensor, tf.Tensor]:
        _, lines = chunk
        rows_after = rows_before + tf.size(lines, tf.int64)
        fifth = (tf.range(rows_before, rows_after) + 1) % HOLD_OUT_EVERY == 0
        return rows_after, lines[fifth == held_out]

    chunks = _chunks(path).scan(tf.constant(0, tf.int64), keep)
    chunks = chunks.filter(lambda lines: tf.size(lines) > 0).map(_parse)
    return chunks.prefetch(2).rebatch(batch_size)


def _chunks(path: Path) -> tf.data.Dataset:
    """The lines that are not blank, with their numbers, many at a time for speed."""

    def tidy(numbers: tf.Tensor, lines: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        lines = tf.strings.regex_replace(lines, "^\ufeff", "")
        filled = tf.strings.strip(lines) != ""
        return numbers[filled], lines[filled]

    lines = tf.data.TextLineDataset(str(path), "GZIP" if path.suffix == ".gz" else None)
    return lines.enumerate(1).batch(8192).map(tidy)


def _fault_in(line: str) -> str:
    if "\0" in line:
        return "has NUL bytes, as UTF-16 or a compressed file does; save it as UTF-8 text"
    fields = line.split("\t")
    if len(fields) != len(_FIELDS):
        return (
            f"expected {len(_FIELDS)} tab-separated fields, but found {len(fields)}: {line[:40]!r}"
        )
    return next(
        f"field {number} must be {wanted}, but is {field!r}"
        for number, (field, (wanted, pattern)) in enumerate(zip(fields, _FIELDS, strict=True), 1)
        if not re.fullmatch(pattern, field)
    )


def _parse(lines: tf.Tensor) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
    defaults = [0.0] * (1 + NUM_COUNTS) + [""] * NUM_CATEGORIES
    clicks, *fields = tf.io.decode_csv(lines, defaults, field_delim="\t")
    counts = tf.math.log1p(tf.maximum(tf.stack(fields[:NUM_COUNTS], axis=1), 0))
    # The same value means different things in different fields, and so does an empty one.
    values = tf.strings.lower(tf.stack(fields[NUM_COUNTS:], axis=1))
    tokens = tf.constant([f"{field}=" for field in range(NUM_CATEGORIES)]) + values
    return {"counts": counts, "ids": tf.strings.to_hash_bucket_fast(tokens, 2**63 - 1)}, clicks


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
