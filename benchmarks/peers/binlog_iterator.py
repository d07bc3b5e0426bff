"""mysql-replication decodes a binlog's rows, and does nothing with them."""

import sys
from urllib.parse import urlsplit

from pymysqlreplication import BinLogStreamReader
from pymysqlreplication.row_event import DeleteRowsEvent, UpdateRowsEvent, WriteRowsEvent


def main(address: str, file: str, offset: str, expected: str) -> None:
    url = urlsplit(address)
    events = BinLogStreamReader(
        {"host": url.hostname, "port": url.port, "user": url.username, "password": url.password},
        server_id=1,
        log_file=file,
        log_pos=int(offset),
        resume_stream=True,
        only_events=[WriteRowsEvent, UpdateRowsEvent, DeleteRowsEvent],
        enable_logging=False,
    )
    if (count := sum(len(event.rows) for event in events)) != int(expected):
        sys.exit(f"It found {count} rows, not {expected}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
