"""Keeps the advice that a dry run shows to be enough, and finds the amounts that it takes."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from moorage_core.explain.situation import Situation
from moorage_core.explain.trial import Action, finishes
from moorage_core.model.cluster import DEFAULT_CLUSTER
from moorage_core.model.service import Service

NOT_ENOUGH = " (this alone will not finish the deployment)"
UNCHECKED = " (not checked: the dry run would take too long)"
_COMMAND = re.compile(r"`(moorage (?!status|quota apply)[^`]*)`")


class Remedy(NamedTuple):
    text: str
    actions: tuple[Action, ...] | None = None
    """None if a dry run cannot stand in for it, as for a warning."""

    def after(self, first: "Remedy") -> "Remedy":
        actions = self.actions and (*(first.actions or ()), *self.actions)
        return Remedy(f"{first.text}. Also: {self.text}", actions)


Sizes = Sequence[Remedy]
"""One remedy in several amounts, the smallest change first."""


def checked(situation: Situation, service: Service | None, remedies: Iterable[Sizes]) -> list[str]:
    """If none is enough, all are given, and say so. With no service, placing one task is."""
    results = [_smallest(situation, service, sizes) for sizes in remedies if sizes]
    any_enough = any(enough for remedy, enough in results if remedy.actions)
    notes = {True: "", False: NOT_ENOUGH, None: UNCHECKED}
    kept = (each.text + notes[ok] for each, ok in results if ok is not False or not any_enough)
    return list(dict.fromkeys(kept))


def _smallest(
    situation: Situation, service: Service | None, sizes: Sizes
) -> tuple[Remedy, bool | None]:
    def is_enough(remedy: Remedy) -> bool | None:
        if not (service and remedy.actions):
            return True
        verdicts, key = situation.dry_runs.verdicts, (service.name, service.version, remedy.text)
        if key not in verdicts:
            verdicts[key] = finishes(situation, service, remedy.actions)
        return verdicts[key]

    if (first := is_enough(sizes[0])) is not False or len(sizes) == 1:
        return sizes[0], first
    if not (last := is_enough(sizes[-1])):
        return sizes[0], False if last is False else None
    # The search ends on one that it has seen to be enough.
    index = bisect_left(sizes, True, 1, len(sizes) - 1, key=lambda each: bool(is_enough(each)))
    return sizes[index], True


def in_cluster(text: str, cluster: str) -> str:
    """With `--cluster` in each command that would otherwise act on the default one."""
    if cluster == DEFAULT_CLUSTER:
        return text
    text = text.replace("`moorage quota apply`", f"`moorage quota apply` (`cluster: {cluster}`)")
    return _COMMAND.sub(
        lambda found: found[0] if "--cluster" in found[1] else f"`{found[1]} --cluster {cluster}`",
        text,
    )
