"""python -m tests.simulator [FIRST [COUNT]] [--verbose] [--put-back FAULT]"""

import argparse
import gc
import os
import sys
import tempfile
from collections import Counter
from pathlib import Path


def main(arguments):
    from moorage_stack.servers import RedisServer
    from tests.simulator import put_back, store
    from tests.simulator.run import Run

    if arguments.put_back:
        getattr(put_back, arguments.put_back)(setattr)
    counts, failures = Counter(), 0
    with tempfile.TemporaryDirectory() as directory, RedisServer(Path(directory)) as redis:
        server = store.Server(redis)
        gc.freeze()
        for seed in range(arguments.first, arguments.first + arguments.count):
            run = Run(seed, server, arguments.verbose).play()
            print(f"seed {seed} {run.digest[:16]} {run.failure or 'passed'}", flush=True)
            counts += run.counts + Counter(seeds=1)
            failures += bool(run.failure)
            gc.collect()
            if failures and not arguments.keep_going:
                again = f" --put-back {arguments.put_back}" if arguments.put_back else ""
                print(f"To replay it: python -m tests.simulator {seed} --verbose{again}")
                break
    print(", ".join(f"{count} {name}" for name, count in sorted(counts.items())))
    return bool(failures)


if __name__ == "__main__":
    if os.environ.get("PYTHONHASHSEED") != "0":  # The order of every set of strings rests on it.
        os.execve(sys.executable, sys.orig_argv, os.environ | {"PYTHONHASHSEED": "0"})
    parser = argparse.ArgumentParser(prog="python -m tests.simulator")
    parser.add_argument("first", type=int, nargs="?", default=0, help="the first seed")
    parser.add_argument("count", type=int, nargs="?", default=1)
    parser.add_argument("--verbose", action="store_true", help="print every fault and commit")
    parser.add_argument("--keep-going", action="store_true", help="after a seed has failed")
    parser.add_argument("--put-back", metavar="FAULT", help="a function of put_back.py")
    sys.exit(main(parser.parse_args()))
