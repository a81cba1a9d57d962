import pytest

from moorage_core.errors import MoorageError
from moorage_ledger import Ledger
from moorage_ledger.sentinel_url import SentinelUrl


def test_the_sentinels_share_the_servers_login_and_options():
    url = SentinelUrl.parse("rediss+sentinel://me:p%40ss@a,b:5000,[::1],a/main/3?ssl_ca_certs=ca")
    assert (url.name, url.wait) == ("main", 1)
    assert url.sentinels == tuple(
        f"rediss://me:p%40ss@{each}?ssl_ca_certs=ca"
        for each in ("a:26379", "b:5000", "[::1]:26379")
    )
    assert url.server("::1", 6379) == "rediss://me:p%40ss@[::1]:6379/3?ssl_ca_certs=ca"
    assert "p%40ss" not in repr(url)


@pytest.mark.parametrize(
    ("options", "login"),
    [
        ("sentinel_password=x%2Fy", ":x%2Fy"),
        ("sentinel_username=watch&sentinel_password=x", "watch:x"),
        ("sentinel_password=", ":"),
    ],
)
def test_the_sentinels_may_have_a_login_of_their_own_or_none(options, login):
    url = SentinelUrl.parse(f"redis+sentinel://:secret@a/main?wait=0&{options}")
    assert (url.sentinels, url.wait) == ((f"redis://{login}@a:26379?",), 0)
    assert url.server("b", 1) == "redis://:secret@b:1/0?"


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("redis+sentinel://:secret@a:26379", "NAME"),
        ("redis+sentinel://:secret@a/main/first", "NAME"),
        ("redis+sentinel://:secret@a,,b/main", "HOST:PORT"),
        ("redis+sentinel://:secret@a:70000/main", "HOST:PORT"),
        ("redis+sentinel://:secret/x@a/main", "HOST:PORT"),
        ("redis+sentinel://:secret@a/main?wait=-1", "wait"),
        ("redis+sentinel://:secret@a/main?wiat=0", "wiat"),
        ("redis://:secret@a?wait=all", "wait"),
        ("redis://:secret@a?wiat=1", "wiat"),
    ],
)
def test_a_bad_url_is_refused_without_repeating_its_password(url, cause):
    with pytest.raises(MoorageError, match=f"MOORAGE_REDIS_URL is not valid: .*{cause}") as error:
        Ledger(url)
    assert "secret" not in str(error.value)
