"""A click log reads like the clean one, or gets a message that names the cause."""

import bz2
import gzip
import io
import lzma
import zipfile

import numpy as np
import pytest

from python.examples import criteo
from python.examples.program import DataError
from tests.support import raises
from tests.support.processes import run_python

LINE = "\t".join(["1", "3", "", "-1", *["0"] * 10, "68fd1e64", "", *["0a"] * 24])
# The last line ends in an empty field, which is no trailing tab.
TEXT = "".join(f"{row % 2}{LINE[1:]}{row}\n" for row in range(9)) + LINE[:-2] + "\n"


def zipped(data, names=("log.tsv",)):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as file:
        for name in names:
            file.writestr(name, data)
    return buffer.getvalue()


COMPRESSORS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "zip": zipped}


@pytest.fixture
def read(tmp_path):
    def parts(content, name="log.tsv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        log = criteo.read(tmp_path / name, tmp_path / "rows")
        both = [next(iter(log.batches(log.rows, held_out=part))) for part in (False, True)]
        return [[array.numpy().tolist() for array in (*x.values(), y)] for x, y in both]

    return parts


def each_field(style):
    lines = ("\t".join(map(style.format, line.split("\t"))) for line in TEXT.splitlines())
    return "\n".join(lines) + "\n"


def test_a_clean_log_gives_its_values(read):
    (counts, ids, clicks), (_, held_out_ids, held_out_clicks) = read(TEXT)
    assert (clicks, held_out_clicks) == ([0, 1, 0, 1, 1, 0, 1, 0], [0, 1])
    assert counts[0][:3] == pytest.approx([np.log(4), 0, 0])
    assert len(set(ids[0])) == 26
    assert len({row[-1] for row in ids + held_out_ids}) == 10


FORMS = {
    "windows": "\ufeff" + TEXT.replace("\n", "\r\n"),
    "cr": TEXT.replace("\n", "\r"),
    "mixed_ends": TEXT.replace("\n", "\r", 2).replace("\n", "\r\n", 2),
    "blank_lines": "\n" + TEXT.replace("\n", "\n\t \n"),
    "blank_rows": TEXT + "\t" * 39 + "\n",
    "a_blank_chunk": "\n" * 9000 + TEXT,
    "unterminated": TEXT.rstrip("\n"),
    "upper_case": TEXT.upper(),
    "float_counts": TEXT.replace("\t3\t", "\t3.0\t"),
    "exponents": TEXT.replace("1\t3\t", "1.000000000000000000e+00\t30E-1\t"),
    "signed_counts": TEXT.replace("\t3\t", "\t+3\t"),
    "float_labels": "".join(f"{line[0]}.0{line[1:]}" for line in TEXT.splitlines(True)),
    "quotes": each_field('"{}"'),
    "windows_quotes": "\ufeff" + each_field('"{}"').replace("\n", "\r\n"),
    "spaces": each_field("  {} "),
    "spaces_in_quotes": each_field(' " {} "'),
    "trailing_tab": TEXT.replace("\n", "\t\n"),
    "some_trailing_tabs": TEXT.replace("\n", "\t\t\t\n", 2),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_log_reads_the_same_however_it_was_written(read, form):
    assert read(FORMS[form]) == read(TEXT)


@pytest.mark.parametrize("case", [str.lower, str.upper])
@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_a_compressed_log_reads_the_same(read, suffix, case):
    assert read(COMPRESSORS[suffix](TEXT.encode()), case(f"log.tsv.{suffix}")) == read(TEXT)


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_a_compressed_log_is_refused_wherever_it_was_cut(read, tmp_path, suffix):
    data = COMPRESSORS[suffix](criteo.generate(tmp_path, 500).read_bytes())
    for size in 20, len(data) // 2, len(data) - 9, len(data) - 1:
        with raises(DataError, "is cut short"):
            read(data[:size], f"log.tsv.{suffix}")


def test_a_log_that_was_cut_after_its_first_chunk_is_refused(read):
    with raises(DataError, "is cut short"):
        read(gzip.compress(TEXT.encode() * 1000)[:-20], "log.tsv.gz")


FAULTS = {
    "utf16.tsv": (TEXT.encode("utf-16"), "is not UTF-8 text"),
    "unnamed_gzip.tsv": (gzip.compress(TEXT.encode()), "end its name in .gz"),
    "plain.tsv.gz": (TEXT, "Not a gzipped file"),
    "checksum.tsv.gz": (gzip.compress(TEXT.encode())[:-8] + bytes(8), "CRC check failed"),
    "two.zip": (zipped(TEXT, ["a.tsv", "b.tsv"]), "Multiple files found"),
    "cut.tsv": (TEXT[:-20], "line 10: expected 40 tab-separated fields, but found 33"),
    "late.tsv": (TEXT * 900 + "\n1\n", "line 9002: expected 40"),
    "numbered.tsv": ("0\t" + TEXT, "line 1: expected 40 tab-separated fields, but found more"),
    "header.tsv": ("\t".join(["label"] * 40) + "\n" + TEXT, "A log has no header"),
    "quote.tsv": (TEXT + '"' + TEXT, "has a stray quote"),
    "joined.tsv": (
        f"{TEXT}{LINE}\t{LINE}",
        "line 11: expected 40 tab-separated fields, but found more",
    ),
    "empty.tsv": ("", "has 0 rows"),
    "short.tsv": (LINE, "has 1 rows, but at least 5"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_in_the_file_is_named(read, name):
    content, message = FAULTS[name]
    with raises(DataError, message):
        read(content, name)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (LINE.replace("\t", ","), "expected 40 tab-separated fields, but found 1"),
        (LINE[:-3], "expected 40 tab-separated fields, but found 39"),
        (LINE + "\t\t0a", "expected 40 tab-separated fields, but found more"),
        (LINE[1:], "field 1 must be 0 or 1, but is ''"),
        ("0.5" + LINE[1:], "field 1 must be 0 or 1, but is '0.5'"),
        (LINE.replace("\t3\t", "\t3,5\t"), "field 2 must be an integer or empty, but is '3,5'"),
        (LINE.replace("\t3\t", "\tNA\t"), "field 2 must be an integer or empty, but is 'NA'"),
        (LINE.replace("\t3\t", "\t1.382\t"), "field 2 must be an integer or empty"),
        (LINE.replace("\t3\t", "\t1e99\t"), "field 2 must be an integer or empty"),
        (LINE.replace("68fd1e64", "6.8E+64"), "field 15 must be hexadecimal or empty"),
    ],
)
def test_a_malformed_line_is_named(read, line, message):
    with raises(DataError, f"line 3: {message}"):
        read(f"{LINE}\n\n{line}\n{TEXT}")


def test_a_first_line_that_is_too_long_is_refused(read):
    with raises(DataError, "line 1: expected 40 tab-separated fields, but found more"):
        read(f"{LINE}\t{TEXT}")


def test_every_fifth_row_is_held_out_across_chunks(read):
    parts = read("\n" + "".join(f"{int(row % 5 == 4)}{LINE[1:]}\n" for row in range(16_385)))
    assert [clicks for _, _, clicks in parts] == [[0] * 13_108, [1] * 3277]


@pytest.mark.slow
def test_a_fault_in_the_data_ends_the_program_without_a_traceback(tmp_path):
    (tmp_path / "log.tsv").write_text("oops\n")
    result = run_python("-m", "python.examples.click_prediction", tmp_path / "log.tsv", check=False)
    assert result.returncode == 1
    assert "log.tsv: line 1: expected 40" in result.stderr
    assert "Traceback" not in result.stderr
