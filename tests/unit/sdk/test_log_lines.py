from moorage._log_lines import LineCutter


def test_a_line_waits_for_its_end_and_has_the_time_of_that():
    cutter = LineCutter("task", "app")
    first = cutter.feed(b"one\r\ntw", 107, [(90, 1000), (105, 2000)])
    second = cutter.feed(b"o\n\n\xff", 111, [(107, 3000), (109, 2500)])
    lines = [*first, *second, *cutter.flush()]
    assert [(order, line.text, line.time.timestamp()) for order, line in lines] == [
        (1000, "one", 1),
        (3000, "two", 3),
        (3000, "", 2.5),  # Its host's clock was set back.
        (3000, "\ufffd", 2.5),
    ]


def test_output_of_an_earlier_release_has_no_time():
    lines = LineCutter("task", "app").feed(b"old\nnew\n", 8, [(4, 1000)])
    assert [(order, bool(line.time)) for order, line in lines] == [(0, False), (1000, True)]
