from moorage_controller.recorder import RefusalLimit
from moorage_core.model.request_record import Channel, RequestRecord, RequestResult


def refusal(by, error="AccessDeniedException"):
    result = RequestResult.REFUSED
    return RequestRecord(at=0, by=by, via=Channel.API, operation="x", result=result, error=error)


def test_a_flood_of_refusals_is_counted_in_one_record_and_hides_no_other():
    limit = RefusalLimit()
    assert sum(limit.admit(refusal("lab"), now=1000) for _ in range(5000)) == 20
    assert limit.admit(refusal("shop"), now=1000)
    assert limit.admit(refusal("lab", "ThrottlingException"), now=1000)
    assert limit.take_due(now=5000) == []
    assert [(each.by, each.count) for each in limit.take_due(now=11_001)] == [("lab", 4980)]
    assert limit.take_due(now=60_000) == []
