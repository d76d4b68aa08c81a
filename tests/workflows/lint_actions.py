"""actionlint reads only workflows, so this hands it each composite action's steps as a job."""

import re
import subprocess
import sys
from pathlib import Path

import yaml


def as_workflow(action):
    inputs = {name: {"type": "string"} for name in action["inputs"]}
    job = {"runs-on": "ubuntu-latest", "steps": action["runs"]["steps"]}
    if outputs := action.get("outputs"):
        job["outputs"] = {name: each["value"] for name, each in outputs.items()}
    return {"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"action": job}}


def faults(text):
    workflow = yaml.safe_dump(as_workflow(yaml.safe_load(text)), width=10_000)
    done = subprocess.run(["actionlint", "-"], input=workflow, capture_output=True, text=True)
    # A workflow may have these, and an action may not.
    found = re.findall(r"\$\{\{[^}]*(?<![\w.-])(?:secrets|vars|needs)\.[^}]*\}\}", text)
    steps = yaml.safe_load(text)["runs"]["steps"]
    found += [f"no shell: {step['run']}" for step in steps if "run" in step and "shell" not in step]
    return [*found, done.stdout + done.stderr] if done.returncode else found


if __name__ == "__main__":
    files = sorted(Path(".github/actions").glob("*/action.yml"))
    lines = [f"{file}: {fault}" for file in files for fault in faults(file.read_text("utf-8"))]
    sys.exit("\n".join(lines) or None)
