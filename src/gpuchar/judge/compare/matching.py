"""Two runs' figures side by side, some tests at a time."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from gpuchar.analysis import metrics
from gpuchar.analysis.run import Run
from gpuchar.analysis.tables import as_categories, as_text, grouped, listed, numbered, query
from gpuchar.judge.compare.pairing import Pair, cards_gone
from gpuchar.judge.compare.selection import CELL, selected
from gpuchar.judge.compare.tolerances import declared_tolerances, described

CARD = ["host", "device"]
KEY = [*metrics.METRIC_COLUMNS, "better", "method", "loaded_cards"]
KIND = [*KEY[:-1], "paced_by", "axes", "flags"]
"""All of a row's words but its GPU's. Even a large fleet has few kinds of row."""
FIGURES_AT_ONCE = 800_000  # of each run; a test is never split
FIGURES = f"""
SELECT row, card, label, median, ci_low, ci_high, share, processes, process_spread,
    if(exclusive_use = 'all cards', in_host, 0) AS loaded_cards  -- with more cards, it is another figure
FROM summary JOIN kinds USING ({listed(KIND)}) JOIN cards USING (host, device)
WHERE {metrics.CAN_BE_JUDGED} ORDER BY row"""
VALUES = ["median", "share", "margin", "declared", "kind", "processes", "by_host"]
MATCHED = f"""
WITH of_partners AS (
    SELECT partners, key, {listed(VALUES)} FROM earlier JOIN members USING (card) WHERE is_alone
    UNION ALL
    SELECT partners, key, median(median), median(share), median(margin), median(declared),
        max(kind), min(processes), arg_min(by_host, row)
    FROM earlier JOIN members USING (card) WHERE NOT is_alone GROUP BY ALL
), expected AS (
    FROM of_partners JOIN cards USING (partners)
)
SELECT card, key, coalesce(later.row, -1) AS row, expected.median AS before, later.median AS after,
    {", ".join(f"expected.{name} AS {name}_before, later.{name} AS {name}_after" for name in VALUES[1:-1])},
    coalesce(expected.by_host OR later.by_host, false) AS by_host
FROM expected FULL JOIN later USING (card, key) ORDER BY later.row, card, key"""


def _with_words(rows: pd.DataFrame, **tables: pd.DataFrame) -> pd.DataFrame:
    """Large queries give only numbers: each named column has places in a table of words. `row` becomes the index."""
    index = rows.pop("row").to_numpy()
    words = (table.take(rows[column]) for column, table in tables.items())
    return pd.concat([part.reset_index(drop=True) for part in (rows, *words)], axis=1).set_axis(index)


class Side:
    """One of the two runs."""

    def __init__(self, run: Run) -> None:
        self.run, self.declared = run, declared_tolerances(run)
        cards = pd.DataFrame([(d.host, d.name) for d in run.devices], columns=CARD, dtype=str)
        self.cards = as_categories(numbered(cards, "card").assign(in_host=grouped(cards, ["host"]).transform("size")))
        self.kinds = run.query(f"SELECT DISTINCT {listed(KIND)} FROM summary WHERE {metrics.CAN_BE_JUDGED}")

    def figures(self, kinds: pd.DataFrame) -> pd.DataFrame:
        """The rows of these kinds. The index is each row's place in the summary."""
        rows = self.run.query(FIGURES, kinds=numbered(kinds, "label"), cards=self.cards)
        rows = _with_words(rows, card=self.cards[CARD], label=kinds)
        rows = described(rows, self.declared)
        return rows.assign(by_host=rows["paced_by"] == "host")[["card", *CARD, *KEY, *VALUES]]


def _as_float32(rows: pd.DataFrame, others: pd.DataFrame) -> pd.DataFrame:
    """nccl-tests is often run with doubles. Its sizes are in bytes, so doubles can stand in for missing floats."""

    def has(side: pd.DataFrame, type_name: str, *keys: str) -> np.ndarray:
        typed = side[(side["suite"] == "collective") & (side["type"] == type_name)]
        columns = [*keys, "suite", "test", "mode", "variant"]
        return np.asarray(pd.MultiIndex.from_frame(rows[columns]).isin(pd.MultiIndex.from_frame(typed[columns])))

    is_wanted = has(others, "float32") & ~has(others, "float64") & ~has(rows, "float32", *CARD)
    return rows.assign(type=rows["type"].mask((rows["type"] == "float64") & is_wanted, "float32"))


def best_where_apart(sides: list[pd.DataFrame]) -> list[pd.DataFrame]:
    """Other tools, and cpu, have variants of their own. Where a metric has none in common, each side's best is used."""
    metric, sides = [*CELL, "metric", "unit"], list(map(as_text, sides))
    sides = [_as_float32(*sides), _as_float32(*reversed(sides))]

    def keys(rows: pd.DataFrame, *more: str) -> pd.MultiIndex:
        return pd.MultiIndex.from_frame(rows[[*metric, *more]])

    shared = keys(sides[0], "variant").intersection(keys(sides[1], "variant")).droplevel("variant")
    apart = keys(sides[0]).intersection(keys(sides[1])).difference(shared)

    def reduced(rows: pd.DataFrame) -> pd.DataFrame:
        is_apart = keys(rows).isin(apart) & (rows["suite"] != "collective")  # whose variants are message sizes
        speed = (rows["median"] * metrics.direction(rows))[is_apart]
        best = speed.groupby([rows[column] for column in (*CARD, *metric)]).idxmax()
        return pd.concat([rows[~is_apart], rows.loc[best].assign(variant="best")]).sort_index()

    return [as_categories(reduced(rows)) for rows in sides]


class Matcher:
    """Sets each later figure beside that of its GPU's partners. Several partners stand for their median."""

    def __init__(self, earlier: Run, later: Run, pairs: Sequence[Pair], only: Sequence[str]) -> None:
        """`pairs` has one for each later GPU, in their order."""
        self.earlier, self.later, self.only = Side(earlier), Side(later), only
        self.is_apart = any(run.manifest.imported_from for run in (earlier, later)) or any(
            (pair.card.backend == "cpu") != (d.backend == "cpu") for pair in pairs for d in pair.partners[:1]
        )
        places = {(device.host, device.name): place for place, device in enumerate(earlier.devices)}
        self.gone = [places[card] for card in cards_gone(earlier.devices, pairs)]
        groups = {id(pair.partners): pair.partners for pair in pairs}
        self.members = pd.DataFrame(
            [(name, len(group) == 1, places[d.host, d.name]) for name, group in groups.items() for d in group],
            columns=["partners", "is_alone", "card"],
        ).astype({"partners": int, "is_alone": bool, "card": int})
        hosts = {name: sorted({device.host for device in group}) for name, group in groups.items()}
        self.cards = self.later.cards.drop(columns="in_host").assign(
            partners=[id(pair.partners) for pair in pairs],
            model=pd.Categorical([pair.card.model for pair in pairs]),
            is_same_card=np.array([pair.is_same_card for pair in pairs], bool),
            partner_host=pd.Categorical(["".join(hosts[id(pair.partners)][:1]) for pair in pairs]),
            partner_hosts=[len(hosts[id(pair.partners)]) for pair in pairs],
        )

    def _some_tests(self) -> list[pd.DataFrame]:
        """The kinds of row, in parts whose figures fit into memory."""
        kinds = selected(pd.concat([self.earlier.kinds, self.later.kinds]).drop_duplicates(), self.only)
        kinds = as_categories(kinds).sort_values(KIND, ignore_index=True)
        parts: list[list[int]] = [[]]
        room = most = FIGURES_AT_ONCE // max(len(self.earlier.cards), len(self.cards), 1)
        is_new = ~kinds.duplicated(KEY[:-1]).to_numpy()
        for of_test in grouped(kinds, ["suite", "test"]).indices.values():
            if (figures := is_new[of_test].sum()) > room and parts[-1]:
                parts.append([])
                room = most
            parts[-1].extend(of_test)
            room -= figures
        return [kinds.loc[part] for part in parts]

    def _matched(self, earlier: pd.DataFrame, later: pd.DataFrame) -> pd.DataFrame:
        names = pd.concat([earlier[KEY], later[KEY]], ignore_index=True)
        key = grouped(names, KEY).ngroup()
        earlier, later = (
            rows[["card", *VALUES]].assign(key=own, row=rows.index)
            for rows, own in zip((earlier, later), np.split(key.to_numpy(), [len(earlier)]), strict=True)
        )
        both = query(MATCHED, earlier=earlier, later=later, members=self.members, cards=self.cards)
        return _with_words(both, card=self.cards.drop(columns=["card", "partners"]), key=names[~key.duplicated()])

    def parts(self) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
        """For some whole tests at a time: all later GPUs' figures, and those of the earlier GPUs that are gone.

        The first are in the later run's order, with its rows' places as their index. A figure that one side lacks has
        no `before` or no `after`."""
        return map(self._part, self._some_tests())

    def _part(self, kinds: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
        sides = [self.earlier.figures(kinds), self.later.figures(kinds)]
        earlier, later = best_where_apart(sides) if self.is_apart else sides
        return self._matched(earlier, later), earlier[earlier["card"].isin(self.gone)]
