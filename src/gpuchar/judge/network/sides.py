"""Sorts nodes into sides: sets whose pairs are fast inside and slow across, such as the nodes of two switches."""

from collections import Counter
from collections.abc import Mapping

Shares = Mapping[str, Mapping[str, float]]
"""By node and partner, their figure as a share of the usual one."""

SLOW, CLEARLY_FAST = 0.8, 0.88
"""The pairs of a healthy real cluster were all above 0.89. Between two real switches they were from 0.54 to 0.87. The
clusters have 10 and 17 nodes (GitHub xxrjun/nccl-tests-cluster)."""


def _lead(shares: Shares, some: set[str], others: set[str]) -> int:
    """How many more of the pairs between them are clearly fast than slow."""
    across = (share for host in some for partner, share in shares[host].items() if partner in others)
    return sum((share >= CLEARLY_FAST) - (share < SLOW) for share in across)


def _joined_by_fast_pairs(shares: Shares) -> list[set[str]]:
    """The fastest pairs come first. One fast pair does not join two sets between which others are slow."""
    side = {host: {host} for host in shares}
    fast = ((share, a, b) for a in shares for b, share in shares[a].items() if a < b and share >= CLEARLY_FAST)
    for _, a, b in sorted(fast, reverse=True):
        small, large = sorted((side[a], side[b]), key=len)
        if small is not large and _lead(shares, small, large) > 0:
            large |= small
            side |= dict.fromkeys(small, large)
    return [hosts for host, hosts in side.items() if len(hosts) > 1 and host == next(iter(hosts))]


def _largest_first(sides: list[set[str]]) -> list[set[str]]:
    return sorted(filter(None, sides), key=lambda side: (-len(side), min(side)))


def find_sides(shares: Shares) -> list[set[str]]:
    """The largest first. A node that was never clearly fast is on none."""
    sides: list[set[str]] = []
    for part in _largest_first(_joined_by_fast_pairs(shares)):
        leads = [_lead(shares, part, side) for side in sides]
        if leads and max(leads) >= 0:  # also if they never met: two sets are one side until a pair says otherwise
            sides[leads.index(max(leads))] |= part
        else:
            sides.append(part)
    return place(shares, sides)


def place(shares: Shares, sides: list[set[str]]) -> list[set[str]]:
    """Each node goes to the side with which it does best, of those on which it was clearly fast with a node."""
    number = {host: n for n, side in enumerate(sides) for host in side}
    placed = [set[str]() for _ in sides]
    for host, partners in shares.items():
        fast = Counter(number[p] for p, share in partners.items() if p in number and share >= CLEARLY_FAST)
        if leads_of := {n: _lead(shares, {host}, sides[n]) for n in sorted(fast)}:
            placed[max(leads_of, key=leads_of.__getitem__)].add(host)
    return _largest_first(placed)
