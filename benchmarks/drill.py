"""The drill on real tables, with the default guard and the command's default models.

python benchmarks/drill.py [FOLDER] [--tables adult ...] [--models linear boosted] [--seeds 0]
    [--approved]
"""

import argparse
import json
import time
from itertools import product
from pathlib import Path

import pandas as pd

from poisonguard import PoisonGuard, run_drill
from poisonguard.cli.inputs.pipelines import build_model
from poisonguard.cli.inputs.task import Task
from poisonguard.tables import Spelling, read_table

OUTCOMES = ["harmless", "caught", "blocked", "slipped"]


def problem_of(folder, entry):
    task = "regression" if entry["task"] == "regression" else "classification"
    provenance = [name for name in (entry["group"], entry["time"]) if name]
    table = read_table(folder / entry["file"], Spelling())
    return Task.of(table, entry["target"], task, provenance)


def trials(problem, model, rows, seed, approved):
    """One line for each attack. Prints the CPU seconds, and the cost on the data as given."""
    guard = PoisonGuard(build_model(problem, model), random_state=seed)
    start = time.process_time()
    drill = run_drill(
        guard,
        problem.X,
        problem.y,
        provenance=problem.provenance,
        approved=approved,
        max_rows=rows,
        random_state=seed,
    )
    seconds = time.process_time() - start
    print(f"{seconds:.0f} s. {drill.cost}", flush=True)
    return drill.to_frame().reset_index().assign(model=model, seed=seed)


def summary(cases):
    by_attack = cases.groupby("attack", sort=False)
    counts = by_attack["outcome"].value_counts().unstack(fill_value=0, sort=False)
    left = by_attack["damage_left"].apply(lambda left: left.astype(float).clip(upper=1).mean())
    return counts.reindex(columns=OUTCOMES, fill_value=0).assign(damage_left=left.round(2))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path("../shared"))
    parser.add_argument("--tables", nargs="+")
    parser.add_argument("--models", nargs="+", default=["linear"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--rows", type=int, default=3000)
    parser.add_argument("--approved", action="store_true")
    parser.add_argument("--out", type=Path, help="a CSV file for every case")
    options = parser.parse_args()

    folder, frames = options.folder / "data" / "tables", []
    for entry in json.loads((folder / "manifest.json").read_text()):
        if options.tables and entry["name"] not in options.tables:
            continue
        problem = problem_of(folder, entry)
        for model, seed in product(options.models, options.seeds):
            print(f"{entry['name']}, {model}, seed {seed}: ", end="")
            frames.append(
                trials(problem, model, options.rows, seed, options.approved).assign(
                    table=entry["name"]
                )
            )
    cases = pd.concat(frames, ignore_index=True)
    if options.out:
        cases.to_csv(options.out, index=False)
    for model, part in cases.groupby("model"):
        print(f"\n{model}\n{summary(part)}\n{part['outcome'].value_counts().to_dict()}")
        if options.approved:
            first = part.assign(
                outcome=part["first_fit_outcome"], damage_left=part["first_fit_left"]
            )
            print(
                f"\nIn a first fit\n{summary(first)}\n{first['outcome'].value_counts().to_dict()}"
            )


if __name__ == "__main__":
    main()
