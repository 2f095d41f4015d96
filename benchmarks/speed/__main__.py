"""Speed and memory, as ratios within one run.

python -m benchmarks.speed [ratios shares editing start-up precision race whole scale processes]
"""

from benchmarks.running import run_parts
from benchmarks.speed import quality, ratios, scale, shares, whole
from benchmarks.speed.timing import describe_hardware

PARTS = {
    "ratios": ratios.ratios,
    "shares": shares.shares,
    "editing": shares.editing,
    "start-up": ratios.start_up,
    "precision": quality.precision,
    "race": quality.race,
    "whole": whole.whole,
    "scale": scale.scale,
    "processes": scale.processes,
}

if __name__ == "__main__":
    print(describe_hardware())
    run_parts(__doc__, PARTS)
