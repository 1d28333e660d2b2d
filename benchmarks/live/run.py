"""Run contenders against an Ollama server. Run it again to resume.

uv run --group peers python -m benchmarks.live.run --model smollm2-360m
"""

import argparse
import json
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tqdm import tqdm

from benchmarks.live import scores
from benchmarks.live.contenders import CONTENDERS, Server
from benchmarks.live.labelled import HALVES, labelled
from benchmarks.live.meter import metered
from benchmarks.live.tasks import SETS

LOG = Path(__file__).with_name("results.jsonl")
IMPORTING = threading.Lock()  # The frameworks' circular imports deadlock across threads.


def read_log(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()] if path.exists() else []


def scored(result, task):
    record = result if isinstance(result, dict) else {"parsed": result}
    given = record["parsed"].model_dump(mode="json")
    outcome = scores.counts(given, task.answer)
    if "evidence" in record and task.is_labelled:
        outcome["fields"] = scores.judged_fields(given, task.answer, record["evidence"])
    return outcome


def attempt(extract, task, counts):
    counts.clear()
    try:
        result = extract(task)
    except Exception as error:  # Every contender fails in its own way.
        if not counts:
            raise  # The server was never reached: that is a fault of the set-up, not a result.
        outcome = scores.counts(None, task.answer) | {"error": type(error).__name__}
    else:
        outcome = scored(result, task)
    return {**outcome, "calls": counts["calls"], "rejected": counts["rejected"], "tokens": counts["tokens"]}


def run_shape(args, name, tasks):
    """Run one contender on tasks of one shape, whose shared prompt a local server has cached."""
    with metered(args.base_url, args.replies) as (url, counts):
        server = Server(url, args.model)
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
    parser.add_argument("--base-url", default="http://127.0.0.1:11434")
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--tasks", choices=[*SETS, *HALVES], default="tuning")
    parser.add_argument("--labelled", type=Path, help="the file of tasks that people labelled")
    parser.add_argument("--every", type=int, help="run only one task in so many")
    parser.add_argument(
        "--workers",
        type=int,
        default=1,
        help="requests in flight at once; use 1 for `constrained`, which can crash Ollama under the others",
    )
    parser.add_argument("--log", type=Path, default=LOG, help="results; those in it are not run again")
    parser.add_argument("--replies", type=Path, default=Path(".cache/replies"), help="where replies are kept")
    args = parser.parse_args()
    if args.tasks in HALVES and not args.labelled:
        parser.error(f"--tasks {args.tasks} needs --labelled")

    chosen = list(labelled(args.labelled, args.tasks) if args.tasks in HALVES else SETS[args.tasks]())
    done = {(row["model"], row["contender"], row["task"]) for row in read_log(args.log)}
    pending = defaultdict(list)
    for name in args.contenders:
        for task in chosen[:: args.every]:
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
