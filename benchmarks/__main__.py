"""Run the chosen scenarios, each on a server of its own, and print their figures."""

import argparse
import compileall
import os
import sys
import tempfile
from pathlib import Path

from benchmarks.chart import chart
from benchmarks.report import Result, describe_machine, show
from benchmarks.rig import Bench
from benchmarks.scenarios import SCENARIOS
from connectors.errors import LakehouseError
from lakehouse.demo.postgres import exiting_on_signals, require_binaries

_FEWEST_ROWS = 1000


def main() -> None:
    options = _options()
    for name in [name for name in os.environ if name.startswith(("AWS_", "PYICEBERG_", "PG"))]:
        del os.environ[name]
    os.environ.update(AWS_EC2_METADATA_DISABLED="true", DO_NOT_TRACK="1", AWS_ENDPOINT_URL="http://127.0.0.1:9")
    os.environ.update(AWS_ACCESS_KEY_ID="bench", AWS_SECRET_ACCESS_KEY="bench-secret", AWS_REGION="us-east-1")
    os.environ.update(AWS_CONFIG_FILE=os.devnull, AWS_SHARED_CREDENTIALS_FILE=os.devnull)
    compared = {}
    # As pip does when it installs a package.
    for package in ("connectors", "lakehouse", "tasks"):
        compileall.compile_dir(Path(__file__).parents[1] / package, quiet=1)
    binaries = require_binaries()
    print(describe_machine(binaries), flush=True)
    for name in options.scenarios or SCENARIOS:
        scenario = SCENARIOS[name]
        rows, repeats = options.rows * scenario.scale, scenario.repeats or options.repeats
        print(f"\n{name}: {rows:,} rows, {'one run' if repeats == 1 else f'medians of {repeats} runs'}", flush=True)
        with exiting_on_signals(), tempfile.TemporaryDirectory(prefix="lakehouse-bench-") as folder:
            result = scenario.measure(Bench(binaries, rows, repeats, Path(folder), not options.no_peers))
        show(result, scenario.targets)
        if isinstance(result, Result) and result.peers:
            compared[f"Load {rows:,} rows" if name == "load" else f"Apply {rows // 2:,} changes"] = result
    if options.chart:
        options.chart.write_text(chart(compared))


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "make bench", description="Exits with 1 on a wrong result, not on a missed target."
    )
    parser.add_argument("scenarios", nargs="*", help=f"any of {', '.join(SCENARIOS)} (default: all)")
    parser.add_argument("--rows", type=int, default=2_000_000, help="the targets are for the default, %(default)s")
    parser.add_argument("--repeats", type=int, default=3, help="default: %(default)s")
    parser.add_argument("--no-peers", action="store_true", help="leave them out of load and changes")
    parser.add_argument("--chart", type=Path, help="an SVG file to draw load and changes in")
    options = parser.parse_intermixed_args()
    if unknown := [name for name in options.scenarios if name not in SCENARIOS]:
        parser.error(f"there is no scenario {unknown[0]}: expected {', '.join(SCENARIOS)}")
    if options.rows < _FEWEST_ROWS or options.repeats < 1:
        parser.error(f"expected --rows of at least {_FEWEST_ROWS} and --repeats of at least 1")
    return options


if __name__ == "__main__":
    try:
        main()
    except LakehouseError as error:
        sys.exit(str(error))
