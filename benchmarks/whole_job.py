"""A whole command's time at an earlier commit, against its time in this working tree.

    python benchmarks/whole_job.py COMMIT OUT run MODEL FACTS --method npo-odds --audit none
    python benchmarks/whole_job.py COMMIT OUT erase MODEL --person NAME --records FILE

Both sides use this environment's packages and empty caches. Their results are printed to compare.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def processor_seconds(tree, arguments, out):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    environment = os.environ | {"PYTHONPATH": str(tree / "src"), "XDG_CACHE_HOME": f"{out}-cache"}
    environment.setdefault("HF_HOME", str(Path.home() / ".cache" / "huggingface"))
    command = [sys.executable, "-m", "unsay", *arguments, "--out", out, "--json"]
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=False)
    assert done.returncode in (0, 1), "the command did not reach a verdict"  # 1 is a fail.
    after, result = resource.getrusage(resource.RUSAGE_CHILDREN), json.loads(done.stdout)
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    retained = result["retained_access"]["value"]
    print(f"{out.name}: {seconds:.0f} s, {result['verdict']}, retained access {retained:.3f}")
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("out", type=Path)
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    args = parser.parse_args()
    tree = args.out / "tree"
    tree.mkdir(parents=True)  # A run that resumed would not be timed whole.
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", args.commit, "src"])
    subprocess.run(["tar", "-x", "-C", tree], input=archive, check=True)
    earlier = processor_seconds(tree, args.arguments, args.out / "earlier")
    print(f"{earlier / processor_seconds(ROOT, args.arguments, args.out / 'present'):.2f}x")


if __name__ == "__main__":
    main()
