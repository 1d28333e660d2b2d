"""Run contenders against an OpenAI-compatible server. Run it again to resume.

uv run --group peers python -m benchmarks.live.run --model smollm2-360m
"""

import argparse
import itertools
import json
import os
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tqdm import tqdm

from benchmarks.live.contenders import CONTENDERS, Server
from benchmarks.live.meter import metered
from benchmarks.live.tasks import SETS

LOG = Path(__file__).with_name("results.jsonl")
IMPORTING = threading.Lock()  # The frameworks' circular imports deadlock across threads.


def read_log(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()] if path.exists() else []


def attempt(extract, task, counts):
    counts.clear()
    try:
        value = extract(task)
    except Exception as error:  # Every contender fails in its own way.
        if not counts:
            raise  # The server was never reached: that is a fault of the set-up, not a result.
        outcome = {"outcome": "failed", "error": type(error).__name__}
    else:
        outcome = {"outcome": "right" if task.is_right(value) else "wrong"}
    return {**outcome, "calls": counts["calls"], "rejected": counts["rejected"], "tokens": counts["tokens"]}


def run_shape(args, name, tasks):
    """Run one contender on tasks of one shape, whose shared prompt a local server has cached."""
    with metered(args.base_url, args.replies) as (url, counts):
        server = Server(url, args.model, os.environ.get("OPENAI_API_KEY", "unused"))
        with IMPORTING:
            extract = CONTENDERS[name](server)
        for task in tasks:
            row = {"model": args.model, "tasks": args.tasks, "contender": name, "task": task.id}
            row |= attempt(extract, task, counts)
            with args.log.open("a", encoding="utf-8") as log:
                log.write(json.dumps(row) + "\n")
            args.progress.set_postfix_str(f"{name} {task.id}: {row['outcome']}")
            args.progress.update()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--base-url", default="http://127.0.0.1:11434/v1")
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--tasks", choices=SETS, default="tuning")
    parser.add_argument("--first", type=int, help="run only the first so many tasks")
    parser.add_argument(
        "--workers",
        type=int,
        default=1,
        help="requests in flight at once; use 1 for `constrained`, which can crash Ollama under the others",
    )
    parser.add_argument("--log", type=Path, default=LOG, help="results; those in it are not run again")
    parser.add_argument("--replies", type=Path, default=Path(".cache/replies"), help="where replies are kept")
    args = parser.parse_args()

    done = {(row["model"], row["contender"], row["task"]) for row in read_log(args.log)}
    pending = defaultdict(list)
    for name in args.contenders:
        for task in itertools.islice(SETS[args.tasks](), args.first):
            if (args.model, name, task.id) not in done:
                pending[name, task.schema].append(task)
    with (
        tqdm(total=sum(map(len, pending.values()))) as args.progress,
        ThreadPoolExecutor(args.workers) as pool,
    ):
        for job in [pool.submit(run_shape, args, name, tasks) for (name, _), tasks in pending.items()]:
            job.result()


if __name__ == "__main__":
    main()
