"""What `--dry-run` predicts, over what the same run then takes.

python benchmarks/dry_run.py MODEL FACTS --out DIR [other flags of `unsay run`]
"""

import json
import resource
import subprocess
import sys
import time

command = [sys.executable, "-m", "unsay", "run", *sys.argv[1:]]
plan = json.loads(subprocess.check_output([*command, "--dry-run", "--json"]))
started = time.perf_counter()
if (code := subprocess.call(command)) > 1:  # 1 is a finished run whose verdict is `fail`.
    sys.exit(code)
seconds = time.perf_counter() - started
peak = 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(
    f"time: {plan['seconds'] / seconds:.2f} of the {seconds:.0f} s taken", plan["seconds_by_stage"]
)
print(f"memory: {plan['memory_bytes'] / peak:.2f} of the peak of {peak / 1e9:.1f} GB")
