"""Run the property checks on many more cases than the tests do: uv run python -m scripts.fuzz"""

import argparse
import random
import sys
import time

from tqdm import trange

from tests.support import properties


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=50_000, help="for each property")
    parser.add_argument("--first-seed", type=int, default=int(time.time()))
    args = parser.parse_args()
    failed = 0
    for check in properties.ALL:
        failures = []
        for seed in trange(args.first_seed, args.first_seed + args.cases, desc=check.__name__, disable=None):
            try:
                check(random.Random(seed))
            except Exception as error:
                failures.append(f"  seed {seed}: {error!r}")
        print(
            f"{check.__name__}: {len(failures)} of {args.cases} failed",
            *sorted(failures, key=len)[:6],
            sep="\n",
        )
        failed += len(failures)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
