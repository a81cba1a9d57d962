"""Gathers the commits that a ledger has lost, and says whether any are missing among them."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from moorage_core.model.cluster import DEFAULT_CLUSTER
from moorage_core.model.commit import Commit, Position
from moorage_core.model.lifecycle import Instant
from moorage_core.recovery.account import PositionWrite, PublishedAccount
from moorage_core.recovery.generation import Cause, ClusterGeneration, Generation
from moorage_core.recovery.published import Published

REVOKE_AGAIN = (
    "Look through `moorage credentials list` and `moorage keys list`, and revoke or replace again "
    "whatever you had revoked or replaced."
)


@dataclass(slots=True)
class LostInCluster:
    generation: ClusterGeneration
    published: Published
    unannounced: list[bytes] = field(default_factory=list)
    """Commits whose public events may never have been sent."""
    incomplete: bool = False
    """Whether some are of format 1, which published neither task definitions nor positions."""


@dataclass(slots=True)
class LostCommits:
    generation: Generation
    founded: Instant
    """Identifies the ledger that is being recovered: when it was created."""
    account: PublishedAccount
    clusters: dict[str, LostInCluster] = field(default_factory=dict)
    reaches_back: bool = False
    """Whether the log is known to reach back to before the first lost commit."""
    log_was_lost: bool = False
    """Whether Kafka lacks commits that were published, although none has expired."""
    decided_until: Instant = 0
    """Events before this time were decided, though no position of this ledger says so."""
    sharded: bool = False
    """If so, a commit that was kept may have lost its writes to what all clusters share."""

    def is_own(self, commit: Commit) -> bool:
        return commit.founded == self.founded

    def add_foreign(self, commit: Commit) -> None:
        """For a commit of another ledger on the same topics. Its events are not decided again."""
        self.account.add_revocations(commit)  # `restore --afresh --replace` keeps the credentials.
        if self.generation.cause is not Cause.FAILOVER and commit.at >= self.generation.since:
            times = [each.timestamp for each in commit.positions] + _time_if_format_1(commit)
            self.decided_until = max([self.decided_until, *(time + 1 for time in times)])

    def add(self, commit: Commit) -> bool:
        """True if it was lost, and had not been added before. Its cluster must be in `clusters`."""
        lost = self.clusters[commit.cluster]
        if self.sharded and commit.sequence <= lost.generation.kept:
            self.account.add_revisions_and_positions(commit)
            lost.published.add_existence(commit)
        if not lost.generation.lost(commit) or commit.at < self.generation.since:
            return False
        if commit.sequence in lost.published.follows:
            return False
        lost.published.add(commit)
        if commit.omitted:
            return False
        self.account.add(commit)
        for time in _time_if_format_1(commit):
            lost.incomplete, self.decided_until = True, max(self.decided_until, time + 1)
        return True

    def positions_to_go_back_to(self, writes: Iterable[PositionWrite]) -> list[Position]:
        """For each partition that a lost commit has moved on: where it was before the first."""
        earliest: dict[int, Position] = {}
        for cluster, sequence, before in writes:
            own = self.clusters.get(cluster)
            if own and own.generation.kept < sequence < own.generation.number:
                earliest.setdefault(before.partition, before)
        return list(earliest.values())

    @property
    def count(self) -> int:
        return sum(len(each.published.follows) for each in self.clusters.values())

    def clusters_with_a_gap(self) -> set[str]:
        """Those that may lack commits from before their last published one."""
        if self.generation.cause is Cause.AFRESH:
            return set()
        broken = {
            name
            for name, each in self.clusters.items()
            if each.incomplete or each.published.first_missing(each.generation.kept)
        }
        refused = {
            name for name, each in self.clusters.items() if each.published.lacks_refused_commits
        }
        if not broken and self.reaches_back:
            return refused
        if not broken and self.generation.cause is Cause.FAILOVER:
            # A log that is merely old proves nothing. But where commits are known to be missing,
            # Kafka may have had them and lost them, after their answers had been read.
            return refused | self.clusters_cut_short() | self._clusters_in_a_lost_log()
        silent = {name for name, each in self.clusters.items() if not each.published.follows}
        return refused | broken | silent | self._clusters_in_a_lost_log()

    def _clusters_in_a_lost_log(self) -> set[str]:
        """If Kafka lost its log: the clusters that lack the commit right after the last kept one.

        An earlier repair's first commit does not count, since that repair may have had a gap too.
        """
        return {
            name
            for name, each in self.clusters.items()
            if self.log_was_lost and each.generation.kept + 1 not in each.published.follows
        }

    def clusters_cut_short(self) -> set[str]:
        """Those whose last commits never reached Kafka, although some process saw them."""
        if self.generation.cause is Cause.AFRESH:
            return set()
        return {
            name
            for name, each in self.clusters.items()
            if each.generation.witnessed > max(each.published.follows, default=each.generation.kept)
        }


def describe_gap(
    with_a_gap: Collection[str], cut_short: Collection[str], lost_definitions: Collection[str]
) -> str:
    """Tells the operator what could not be recovered. Empty if everything was."""
    parts = []
    if with_a_gap:
        parts.append(
            f"Kafka's commit log may lack changes to {_listed(with_a_gap)} that Redis has lost. "
            "Deployment events of that time are not applied again. A service whose tasks differ "
            "from its recovered spec waits to be deployed, and no quota stops a task until the "
            "quota file is applied again."
        )
    if cut_short:
        parts.append(
            f"The last commits of {_listed(cut_short)} had not reached Kafka, and are lost."
        )
    if DEFAULT_CLUSTER in (*with_a_gap, *cut_short):  # Revocations are among its commits.
        parts.append(f"Revocations of that time may be lost. {REVOKE_AGAIN}")
    if lost_definitions:
        parts.append(f"These task definitions are lost: {_listed(lost_definitions)}.")
    if parts:
        parts.append(
            "No task was stopped. Revision numbers skip ahead, so that none is used twice."
        )
    return " ".join(parts)


def _listed(names: Collection[str]) -> str:
    more = f" and {len(names) - 10} more" if len(names) > 10 else ""
    return ", ".join(sorted(names)[:10]) + more


def _time_if_format_1(commit: Commit) -> list[Instant]:
    return [commit.at] if commit.format == 1 else []
