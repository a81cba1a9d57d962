"""A page's query string: its search, its filters, its sort order and its place in the list."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from operator import itemgetter
from typing import Annotated, Literal, Self, TypeVar

import msgspec

from moorage_core.ecs import Json
from moorage_core.errors import Invalid
from moorage_core.model.lifecycle import State
from moorage_core.model.queue import lineage

T = TypeVar("T")
Text = Annotated[str, msgspec.Meta(max_length=300)]
SortKey = Annotated[str, msgspec.Meta(max_length=700)]
PAGE_SIZE = 50
MAX_CHOICES = 200

_START_OF_ID = re.compile(r"[0-9a-f]{4,32}")
_ID_IN_TEXT = re.compile(r"\b[0-9a-f]{8,32}\b")


class Query(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    find: Text = ""
    after: SortKey | None = None
    before: SortKey | None = None
    state: State | None = None
    service: Text | None = None
    queue: Text | None = None
    """It includes the queues beneath."""
    zone: Text | None = None
    """Empty is for the instances that have none."""
    sort: Literal["fullest", "emptiest", "name"] = "fullest"

    @classmethod
    def read(cls, stated: Mapping[str, str]) -> Self:
        try:
            return msgspec.convert(dict(stated), cls, strict=False)
        except msgspec.ValidationError as error:
            raise Invalid(f"The address is not valid: {error}") from None

    @property
    def words(self) -> list[str]:
        """Of the search. An ARN stands for the name or id at its end."""
        words = self.find.lower().split()
        return [word.rpartition("/")[2] if word.startswith("arn:") else word for word in words]

    @property
    def id_prefixes(self) -> list[str]:
        return [word for word in self.words if _START_OF_ID.fullmatch(word)]

    def includes_queue(self, name: str) -> bool:
        return self.queue is None or self.queue in lineage(name)

    def matching(
        self,
        items: Collection[T],
        text_of: Callable[[T], str],
        ids_of: Callable[[T], Iterable[str]] = lambda _: (),
    ) -> Collection[T]:
        """The items that have every word of the search in their text, or at the start of an id.

        It takes four digits to match an id. Otherwise "db" would match one task in nine.
        """
        if not (words := self.words):
            return items
        prefixes = self.id_prefixes

        def matches(item: T) -> bool:
            text = text_of(item).lower()
            return all(
                word in text
                or (word in prefixes and any(each.startswith(word) for each in ids_of(item)))
                for word in words
            )

        return list(filter(matches, items))

    def paged(
        self,
        items: Iterable[T],
        key: Callable[[T], str],
        row: Callable[[T], Json],
        size: int = PAGE_SIZE,
    ) -> Json:
        """One page of the items, in the order of their keys, which must all differ.

        A page begins after a key and not at a number, so that rows which come and go on earlier
        pages make it neither skip nor repeat a row.
        """
        ordered = sorted(((key(item), item) for item in items), key=itemgetter(0))
        keys, start = [each for each, _ in ordered], 0
        if self.after is not None:
            start = bisect_right(keys, self.after)
        elif self.before is not None:
            start = max(bisect_left(keys, self.before) - size, 0)
        end = min(start + size, len(keys))
        # Past the end there is no first row, so Previous leads to what comes before any later key.
        previous = keys[start] if start < end else f"{self.after} "
        return {
            "rows": [row(item) for _, item in ordered[start:end]],
            "total": len(keys),
            "start": start,
            "previous": previous if start else None,
            "next": keys[end - 1] if end < len(keys) else None,
        }


def first_rows(items: Sequence[T], row: Callable[[T], Json], size: int) -> Json:
    return {"rows": [row(item) for item in items[:size]], "total": len(items)}


def without_ids(text: str) -> str:
    return _ID_IN_TEXT.sub("", text)


def queue_choices(names: Iterable[str]) -> list[str]:
    """For a filter: these queues and those above them, but not the root, which has everything."""
    return sorted({each for name in set(names) for each in lineage(name)[1:]})[:MAX_CHOICES]
