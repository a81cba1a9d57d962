"""An event loop that never waits: when nothing is ready, its clock leaps to the next timer."""

import asyncio
import itertools

EPOCH = 1_800_000_000_000
TURN = 0.00005
"""What one turn of the loop takes, so that time passes for code that spins."""
MOST_TURNS = 300_000


class Loop(asyncio.BaseEventLoop):
    def __init__(self):
        super().__init__()
        self._selector, self._now, self.turns = self, 0.0, 0
        numbers = itertools.count()

        class Task(asyncio.Task):
            """Sets of tasks are gone through in the order of their hashes, not their addresses."""

            def __init__(self, *args, **options):
                self._number = next(numbers)
                super().__init__(*args, **options)

            def __hash__(self):
                return self._number

        self.set_task_factory(lambda loop, work, **options: Task(work, loop=loop, **options))

    def time(self):
        return self._now

    @property
    def instant(self):
        return EPOCH + int(self._now * 1000)

    def select(self, timeout):
        self.turns += 1
        assert timeout is not None, "everything waits for something else"
        assert self.turns < MOST_TURNS, "something spins"
        self._now += max(timeout, TURN)
        return ()

    def _process_events(self, events):
        pass

    def _write_to_self(self):
        pass
