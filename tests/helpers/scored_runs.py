"""Run folders with chosen scores and no weights."""

import json

from locations import STORED

from jaxrl_offline import settings
from jaxrl_offline.agents import cql


def write_runs(
    folder,
    scores,
    data="hopper-medium-v2",
    env="d4rl:hopper",
    steps=100,
    rows=9000,
    bfloat16=False,
    options=None,
    episodes=10,
    **config,
):
    """A run for each score, which it reaches after being 10 better. A word in its place is a failed run's status.

    Without `options` the runs are of format 1, which had none.
    """
    template = json.loads((STORED / f"run-v{2 if options else 1}/cql/seed-0/config.json").read_text())
    for seed, score in enumerate(scores):
        (run := folder / f"seed-{seed}").mkdir(parents=True)
        own = {"agent": "cql", "seed": seed, "env": env, "bfloat16": bfloat16, "eval_episodes": episodes}
        own["config"] = settings.to_json(cql.Config(**config))
        own["data"] = template["data"] | {"source": f"absent/{data}.hdf5", "fingerprint": data}
        own["spec"] = template["spec"] | {"steps": steps, "transitions": rows}
        if options:
            own["options"] = template["options"] | {"reward_scale": 1.0, "holdout": 0.0} | options
        (run / "config.json").write_text(json.dumps(template | own))
        if isinstance(score, str):
            status, curve = {"status": score, "step": steps // 2}, [1000.0]
        else:
            status = {"status": "finished", "step": steps, "return_mean": 30.0 * score, "normalized_score": score}
            curve = [score + 10, score]
        (run / "status.json").write_text(json.dumps(status))
        lines = [
            {"step": 50 * i + 50, "eval/normalized_score": x, "eval/return_mean": 30 * x} for i, x in enumerate(curve)
        ]
        (run / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
