"""Benchmark `handgate evaluate` with each protocol's defaults, on all of CASIA-MS in $HAND_DATA."""

import os
import subprocess
import sys
import time
from pathlib import Path

DATASET_DIRECTORY = Path(os.environ.get("HAND_DATA", Path.home() / ".cache" / "hand-data")) / "casia-ms"

print("| Protocol | Seconds | Processor seconds |\n|---|---|---|")
for protocol in ("door", "paper"):
    command = [sys.executable, "-m", "edge", "evaluate", str(DATASET_DIRECTORY), "--protocol", protocol]
    start_time, start_cpu_seconds = time.perf_counter(), sum(os.times()[2:4])
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    elapsed_seconds, cpu_seconds = time.perf_counter() - start_time, sum(os.times()[2:4]) - start_cpu_seconds
    print(f"| {protocol} | {elapsed_seconds:.0f} | {cpu_seconds:.0f} |")
