"""Speed and memory, as ratios within one run.

python -m benchmarks.speed [parts]
"""

from benchmarks.running import run_parts
from benchmarks.speed import quality, ratios, scale, waits
from benchmarks.speed.timing import describe_hardware

PARTS = {
    "release": waits.release,
    "busy": waits.busy,
    "photographs": waits.photographs,
    "ratios": ratios.ratios,
    "start-up": ratios.start_up,
    "precision": quality.precision,
    "widths": quality.widths,
    "gpu": quality.gpu,
    "race": quality.race,
    "scale": scale.scale,
    "processes": scale.processes,
}

if __name__ == "__main__":
    print(describe_hardware())
    run_parts(__doc__, PARTS)
