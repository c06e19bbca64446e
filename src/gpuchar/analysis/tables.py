"""Work on tables of millions of rows, whose text columns are categories."""

from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np
import pandas as pd

SLICE_ROWS = 250_000

Card = tuple[str, str]
"""A host and a device."""
Test = tuple[str, str]
"""A suite and one of its tests."""


def group_numbers(rows: pd.DataFrame, columns: Sequence[str]) -> pd.Series:
    """`groupby(columns, sort=False).ngroup()`, several times faster on categories."""
    key, size = np.zeros(len(rows), np.int64), 1
    for column in (rows[name].array for name in columns):
        codes, values = (column.codes, column.categories) if column.dtype == "category" else pd.factorize(column)
        if size * (len(values) + 1) >= 2**62:
            key, size = pd.factorize(key)[0], len(rows)
        key *= len(values) + 1
        key += codes
        size *= len(values) + 1
    return pd.Series(pd.factorize(key)[0], rows.index)


def first_rows(rows: pd.DataFrame, group: pd.Series) -> pd.DataFrame:
    """The first row of each group of `group_numbers`."""
    return rows.iloc[np.flatnonzero(np.diff(np.maximum.accumulate(group.to_numpy()), prepend=-1))]


def distinct(rows: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
    return first_rows(rows[list(columns)], group_numbers(rows, columns))


def count_distinct(values: pd.Series, group: pd.Series) -> np.ndarray:
    """`values.groupby(group).nunique()`, for the numbers of `group_numbers`."""
    codes, kinds = pd.factorize(values)
    return np.bincount(pd.unique(group.to_numpy() * len(kinds) + codes) // max(len(kinds), 1))


def card_index(cards: Iterable[Card]) -> pd.MultiIndex:
    return pd.MultiIndex.from_frame(pd.DataFrame(list(cards), columns=["host", "device"], dtype=str))


def card_numbers(rows: pd.DataFrame, cards: pd.MultiIndex) -> np.ndarray:
    """Each row's place in `cards`, or -1."""
    places = np.full([len(level) + 1 for level in cards.levels], -1)  # the last ones are for unknown names
    places[tuple(cards.codes)] = np.arange(len(cards))
    names = (rows[name].astype("category").array for name in cards.names)
    codes = (level.get_indexer(of.categories)[of.codes] for level, of in zip(cards.levels, names, strict=True))
    return np.asarray(places[tuple(codes)])


def only_tests(rows: pd.DataFrame, tests: Collection[Test]) -> pd.DataFrame:
    test = group_numbers(rows, ["suite", "test"])
    is_wanted = [name in tests for name in first_rows(rows[["suite", "test"]], test).itertuples(index=False, name=None)]
    return rows if all(is_wanted) else rows[np.array(is_wanted)[test]]


def slices(rows: pd.DataFrame, columns: Sequence[str]) -> Iterator[pd.DataFrame]:
    """Tables of about SLICE_ROWS. Rows that are equal in these columns stay together."""
    if len(rows) <= SLICE_ROWS:
        yield rows
        return
    group = group_numbers(rows, columns).to_numpy()
    number = ((np.cumsum(np.bincount(group)) - 1) // SLICE_ROWS)[group]
    yield from (rows[number == each] for each in pd.unique(number))


def as_categories(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.astype({name: "category" for name, kind in rows.dtypes.items() if pd.api.types.is_string_dtype(kind)})


def as_text(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.astype({name: str for name, kind in rows.dtypes.items() if kind == "category"})


def aligned(tables: Sequence[pd.DataFrame]) -> list[pd.DataFrame]:
    """With the same categories in each table. Otherwise pandas turns them into text when it joins the tables."""
    tables = [table.copy(deep=False) for table in tables]
    for name in tables[0]:
        if all(name in table and table[name].dtype == "category" for table in tables):
            first, *others = (table[name].cat.categories for table in tables)
            if not all(map(first.equals, others)):
                values = first.append(others).unique().sort_values()
                for table in tables:
                    table[name] = table[name].cat.set_categories(values)
    return tables


def joined(tables: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """`pd.concat` that keeps categories."""
    tables = list(tables)
    return pd.concat(aligned([table for table in tables if len(table)] or tables[:1]))


def fingerprints(rows: pd.DataFrame, columns: Sequence[str]) -> pd.Series:
    """A number for each row's values, which is the same in any table. Their sum tells sets of rows apart."""
    group = group_numbers(rows, columns)
    kinds = first_rows(rows[list(columns)], group).astype(str)
    return pd.Series(pd.util.hash_pandas_object(kinds, index=False).to_numpy()[group], rows.index)
