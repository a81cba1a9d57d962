import itertools
import os
import random
import time
from types import SimpleNamespace

from moorage_agent.runtimes import log_copier, logs
from moorage_agent.runtimes.logs import LogFiles


def test_a_reader_gets_every_byte_across_rotations_and_the_files_stay_bounded(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(log_copier, "FILE_BYTES", 100)
    files, chance = LogFiles(tmp_path / "logs"), random.Random(1)
    log, written, seen, end = files.open("task", "app"), "", b"", 0
    for _ in range(300):
        text = "".join(
            chance.choices("ab\n", [20, 20, chance.choice([0, 3])], k=chance.randrange(99))
        )
        log.write(text)
        written += text
        while more := files.read("task", "", 1, {"app": end})["app"].text:
            seen, end = seen + more, end + len(more)
        assert sum(each.stat().st_size for each in tmp_path.glob("logs/task/app/*.log")) <= 1200
    assert seen == written.encode()


def test_a_copier_carries_on_after_the_files_of_the_first_release(tmp_path):
    directory = tmp_path / "logs/task/app"
    directory.mkdir(parents=True)
    for name, text in {"previous": "one\n", "current": "two\n", "offset": "104"}.items():
        (directory / name).write_text(text)
    files = LogFiles(tmp_path / "logs")
    files.open("task", "app").write("three\n")
    assert files.read("task", "", 9)["app"][:2] == (b"one\ntwo\nthree\n", 114)
    assert (directory / "current").read_text() == "two\nthree\n"


def test_a_frame_may_arrive_in_pieces():
    stream = b"".join(b"\1\0\0\0" + len(each).to_bytes(4) + each for each in (b"one", b"", b"two"))
    for cut in range(len(stream)):
        first, rest = log_copier.without_frames(stream[:cut])
        second, rest = log_copier.without_frames(rest + stream[cut:])
        assert (first + second, rest) == (b"onetwo", b"")


def ticking(monkeypatch):
    """Each write is a second later than the last, from 1 s."""
    clock = itertools.count(10**9, 10**9)
    monkeypatch.setattr(log_copier, "time", SimpleNamespace(time_ns=lambda: next(clock)))


def test_a_read_since_a_time_begins_with_a_whole_line_and_has_its_times(tmp_path, monkeypatch):
    ticking(monkeypatch)
    files = LogFiles(tmp_path / "logs")
    for text in "one\n", "tw", "o\n", "three\n":
        files.open("task", "app").write(text)

    def since(instant):
        return files.read("task", "", 1, {}, instant)["app"]

    assert since(3000) == (b"two\nthree\n", 14, ((4, 2000), (6, 3000), (8, 4000)))
    assert since(1).text == b"one\ntwo\nthree\n"
    assert since(4001) == (b"", 14, ())
    assert files.read("task", "", 1)["app"] == (b"three\n", 14, ((8, 4000),))


def test_output_with_no_times_is_left_out_only_if_its_file_is_older(tmp_path):
    directory = tmp_path / "logs/task/app"
    directory.mkdir(parents=True)
    for name, text, written in ("previous", "one\n", 5), ("current", "two\n", 9):
        (directory / name).write_text(text)
        os.utime(directory / name, (written, written))
    (directory / "offset").write_text("4")
    files = LogFiles(tmp_path / "logs")
    read = [files.read("task", "", 1, {}, since)["app"] for since in (4000, 6000, 10_000)]
    assert read == [(b"one\ntwo\n", 8, ()), (b"two\n", 8, ()), (b"", 8, ())]


def test_short_lines_that_come_one_by_one_keep_the_times_bounded(tmp_path, monkeypatch):
    ticking(monkeypatch)
    monkeypatch.setattr(log_copier, "MARKS_PER_FILE", 4)
    files = LogFiles(tmp_path / "logs")
    for number in range(200):
        files.open("task", "app").write(f"{number}\n")
    sizes = [each.stat().st_size for each in tmp_path.glob("logs/task/app/*.times")]
    assert sizes == [4 * log_copier.MARK.size] * log_copier.MAX_FILES
    kept = files.read("task", "", 1000)["app"]
    assert kept.text.split() == [b"%d" % number for number in range(120, 200)]
    assert len(kept.times) == 80


def test_many_small_logs_are_kept_and_few_large_ones(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "KEEP_TASKS", 2)
    files = LogFiles(root := tmp_path / "logs")
    for age in range(5):
        files.open(str(age), "app").write("x" * 100)
        os.utime(root / str(age), (stopped := time.time() - age, stopped))
    for most_bytes, kept in (1000, "01234"), (350, "012"), (1, "01"):
        monkeypatch.setattr(logs, "MAX_BYTES", most_bytes)
        files.expire(running=[])
        assert sorted(each.name for each in root.iterdir()) == list(kept)
