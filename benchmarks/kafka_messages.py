"""Orders as Debezium's JSON envelopes, schemas included, in librdkafka's mock cluster."""

import subprocess
import sys
from functools import partial
from statistics import median

from benchmarks import oracle
from benchmarks.peers.environments import FOLDER
from benchmarks.report import Result
from benchmarks.rig import Bench, require
from benchmarks.usage import measure

_MESSAGES_IN_A_TOPIC = 100_000
"""The mock keeps 5 MB in each of a topic's four partitions."""


def kafka_messages(bench: Bench) -> Result:
    count = bench.rows // 4
    topics = [f"orders{number}" for number in range(-(-count // _MESSAGES_IN_A_TOPIC))]
    command = [sys.executable, str(FOLDER / "mock_cluster.py"), str(count), *topics]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as cluster:
        assert cluster.stdout is not None
        server, rows, customers = cluster.stdout.readline().split()
        url, runs, floor_runs = f"kafka://{server}?api-version=2.3", [], []
        lakes = [bench.lake_for(url, include=["%"]) for _ in range(bench.repeats)]
        for lake in lakes:
            floor_runs.append(measure([sys.executable, FOLDER / "bare_consumer.py", server, str(count)], bench.folder))
            runs.append(lake.run_once())
    for lake in lakes:
        found = lake.read(partial(oracle.topic_totals, [f"bench.{topic}" for topic in topics]))
        require("The rows, their customers or the history differ", found, (int(rows), int(customers), count))
    ours, theirs = (count / median(run.seconds for run in each) for each in (runs, floor_runs))
    checked = f"all {count:,} messages are in the history: {ours:,.0f} a second, where the floor has {theirs:,.0f}"
    return Result(runs, "kafka-python, receiving the messages", floor_runs, checked)
