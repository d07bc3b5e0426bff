"""DuckDB with its Iceberg extension, as a program. SQL comes in pickled, and an Arrow table or an error goes out."""

import pickle
import sys
from importlib.resources import files

import duckdb


def main():
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    for name in ("avro", "iceberg"):
        connection.execute(f"LOAD '{next(files(f'duckdb_extension_{name}').rglob('*.duckdb_extension'))}'")
    connection.execute("SET TimeZone = 'UTC'; SET arrow_lossless_conversion = true")
    while sys.stdin.buffer.peek(1):
        try:
            answer = connection.execute(pickle.load(sys.stdin.buffer)).to_arrow_table()
        except duckdb.Error as error:
            answer = str(error)
        pickle.dump(answer, sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
