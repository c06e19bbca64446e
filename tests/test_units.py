import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuchar.units import MAX_SIZE_BYTES, count, exact_size, parse_size, show, show_interval


@pytest.mark.parametrize(
    ("text", "size_bytes"),
    [
        *[(text, 1_000_000_000) for text in ("1GB", "1 gb", "1e3MB")],
        *[(text, 1_073_741_824) for text in ("1 GiB", "1gib", " 1G ", "1", 1, "1Gi")],
        *[(text, 536_870_912) for text in ("512m", "0.5", ".5", 0.5)],
        ("4096 B", 4096),
    ],
)
def test_sizes_as_people_type_them(text, size_bytes):
    assert parse_size(text) == size_bytes


@pytest.mark.parametrize(
    ("text", "message"),
    [
        *[(text, "is not a size") for text in ("", "-1", "nan", "1 parsec", "1e999", "1.2.3")],
        ("0,5", "decimal point and no comma"),
        ("1073741824", "a bare number is GiB"),
    ],
)
def test_what_is_not_a_size(text, message):
    with pytest.raises(ValueError, match=message):
        parse_size(text)


@given(st.integers(0, 2**14), st.sampled_from([1, 2**10, 2**20, 2**30]) | st.integers(1, MAX_SIZE_BYTES // 2**14))
def test_an_exact_size_reads_back(number, unit):
    assert parse_size(exact_size(number * unit)) == number * unit


@pytest.mark.parametrize(
    ("value", "unit", "text"),
    [
        (3.35232e12, "B/s", "3,352 GB/s"),
        (1.5e8, "B/s", "0.150 GB/s"),
        (2.5e-6, "s", "2.50 µs"),
        (2**30, "B", "1 GiB"),
        (0, "W", "0 W"),
        (math.nan, "s", "unknown"),
        (None, "Hz", "unknown"),
    ],
)
def test_quantities_as_people_read_them(value, unit, text):
    assert show(value, unit) == text


def test_counts():
    assert [count(n, "cell") for n in (0, 1, 1200)] == ["0 cells", "1 cell", "1,200 cells"]


@pytest.mark.parametrize(
    ("low", "high", "text"),
    [(999, 1002, "±0.20%"), (1000, 1000, "±0.01%"), (855, 1001, "-14.50% to +0.10%"), (float("nan"), float("nan"), "")],
)
def test_a_lopsided_interval_shows_both_ends(low, high, text):
    assert show_interval(1000, low, high) == text
