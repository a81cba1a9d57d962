"""Admission on records that are held in memory, with no Redis."""

import collections
import itertools
import json

from moorage_core.admission.admit import Admission
from moorage_core.admission.request import read_request
from moorage_core.model.cluster import Cluster
from moorage_core.model.commit import Commit
from moorage_core.model.deployment import DeploymentState
from moorage_core.model.queue import Queue
from moorage_core.model.service import DefinitionLookup
from tests.support.records import NOW

_offsets = itertools.count()


def request(event):
    return read_request(json.dumps(event).encode(), 0, next(_offsets), NOW, b"")


def empty_admission(cluster=None):
    return Admission(
        cluster=cluster or Cluster(Commit(cluster="default", sequence=0, at=NOW)),
        services={},
        definitions=DefinitionLookup(
            named={}, by_digest={}, numbers=collections.defaultdict(int), inactive=set()
        ),
        receipts={},
        queues={name: Queue(name=name) for name in ("root", "root.default", "root.team")},
    )


def completed(admission, event):
    """Admits the event, and returns its service as it is once its deployment has completed."""
    decision = admission.admit(request(event), NOW)
    assert decision.rejection is None
    found = decision.change.service.with_deployment(state=DeploymentState.COMPLETED)
    admission.services[found.name] = found = found.with_status(
        steady=True,
        pending=(),
        last_good=found.spec.target,
        last_extra_fields=found.spec.extra_fields,
    )
    return found
