"""The part of a recovery that all clusters share: definitions, tags, revocations and positions."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

import msgspec

from moorage_core.model.account_changes import (
    AccessRevoked,
    AccountChange,
    ClusterCreated,
    ClusterDeleted,
    RevisionNumbersSkipped,
    TokenUsed,
)
from moorage_core.model.commit import Change, Commit, Position
from moorage_core.model.lifecycle import Instant
from moorage_core.model.service import Revision

NUMBERING_EPOCH = 1_767_225_600
"""The start of 2026, in seconds. See `skip_revision_numbers`."""
FEWEST_SKIPPED = 1000


class PositionWrite(NamedTuple):
    """On Redis Cluster, a commit's position is written in another slot than the commit."""

    cluster: str
    sequence: int
    before: Position


class PublishedAccount:
    """What the lost commits of every cluster say. Add each commit once, in any order."""

    def __init__(self, tokens_since: Instant = 0) -> None:
        self._tokens_since = tokens_since
        self._changes: list[tuple[int, AccountChange]] = []
        self._revoked_through: dict[str, Instant] = {}
        self.revisions: dict[str, Revision] = {}
        self.positions: dict[int, dict[int, Position]] = {}
        """By partition, then by ordinal."""

    def add_revisions_and_positions(self, commit: Commit) -> None:
        """To write these again changes nothing, so the commit need not be a lost one."""
        for revision in commit.revisions:
            known = self.revisions.get(revision.name)
            if known is None or known.registered_at < revision.registered_at:
                self.revisions[revision.name] = revision
        for position in commit.positions:
            self.positions.setdefault(position.partition, {})[position.ordinal] = position

    def add_revocations(self, commit: Commit) -> None:
        """They spare what was issued later, so the commit may be of any time and of any ledger."""
        for each in commit.account:
            if isinstance(each, AccessRevoked):
                known = self._revoked_through.get(each.name, 0)
                self._revoked_through[each.name] = max(known, each.through)

    def add(self, commit: Commit) -> None:
        self.add_revisions_and_positions(commit)
        self.add_revocations(commit)
        for change in commit.account:
            expired = isinstance(change, TokenUsed) and commit.at < self._tokens_since
            # A cluster's creation and deletion are repaired with that cluster. The other changes
            # are all in the default cluster's commits, so its sequence numbers order them.
            if not (expired or isinstance(change, ClusterCreated | ClusterDeleted | AccessRevoked)):
                self._changes.append((commit.sequence, change))

    def changes(self) -> Iterator[Change]:
        for revision in sorted(self.revisions.values(), key=lambda each: each.number):
            yield Change(known_revisions=[revision])
        for _, change in sorted(self._changes, key=lambda each: each[0]):
            yield Change(account=[change])
        for name, through in self._revoked_through.items():
            yield Change(account=[AccessRevoked(name, through)])


def skip_revision_numbers(highest: int, now: Instant) -> Change:
    """Makes sure that no revision number from a gap in the commit log is used again.

    Any number may have been used there, even in a family of which no record is left. So numbers
    continue from the clock. That is also above the numbers of an earlier recovery that was lost.
    """
    through = max(highest + FEWEST_SKIPPED, now // 1000 - NUMBERING_EPOCH)
    return Change(account=[RevisionNumbersSkipped(through)])


def resume_position(
    stored: Position, published: Mapping[int, Position], generation: int, *, gap: bool
) -> Position:
    """Where to resume reading deployment events, so that none is decided twice or skipped.

    Each cluster publishes its own commits, so the decision on one event may be lost while a later
    one, of another cluster, is not. The first event was never answered, and is decided again. But
    after a `gap` it may have been answered, so it is skipped.
    """
    later = [published[ordinal] for ordinal in sorted(published) if ordinal > stored.ordinal]
    resumed, ahead = stored, set(stored.decided_ahead)
    for before, position in pairwise([stored, *later]):
        follows = before is resumed and position.ordinal == before.ordinal + 1
        if follows or gap or (position.recovered and not _rests_on_lost_commits(position, resumed)):
            resumed, ahead = position, set(position.decided_ahead)
        elif not position.recovered:
            ahead.add((position.offset, position.timestamp))
    return msgspec.structs.replace(
        resumed,
        version=stored.version + 1,
        ordinal=generation,
        recovered=True,
        decided_ahead=tuple(sorted(ahead)),
    )


def _rests_on_lost_commits(recovered: Position, published: Position) -> bool:
    """Whether an earlier repair, with no gap, counted decisions that have never reached Kafka."""
    return recovered.offset > published.offset and not recovered.decided_until
