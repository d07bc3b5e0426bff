"""Just enough of Iceberg's REST protocol for Spark to load and commit to the tables of a SQL catalog."""

import json
import re

from pyiceberg.exceptions import CommitFailedException, NoSuchTableError
from pyiceberg.table import CommitTableRequest
from sqlalchemy.exc import OperationalError


class SparkCatalog:
    def __init__(self, catalog):
        self._catalog = catalog
        self.commits = 0

    def answer(self, exchange):
        try:
            status, content = 200, self._content(exchange)
        except (NoSuchTableError, CommitFailedException, OperationalError, FileNotFoundError) as error:
            status = 404 if isinstance(error, NoSuchTableError) else 409 if exchange.command == "POST" else 503
            content = {"error": {"message": str(error), "type": type(error).__name__, "code": status}}
        exchange.reply(status, json.dumps(content).encode(), {"Content-Type": "application/json"})

    def _content(self, exchange):
        path = exchange.path.partition("?")[0]
        if path == "/v1/config":
            return {"defaults": {}, "overrides": {}}
        if not (name := re.fullmatch(r"/v1/namespaces/(\w+)/tables/(\w+)", path)):
            raise NoSuchTableError(path)
        table = self._catalog.load_table(name.groups())
        if exchange.command == "POST":
            identifier = {"namespace": [name[1]], "name": name[2]}
            request = CommitTableRequest.model_validate(json.loads(exchange.body) | {"identifier": identifier})
            table = self._catalog.commit_table(table, request.requirements, request.updates)
            self.commits += 1
        return {"metadata-location": table.metadata_location, "metadata": json.loads(table.metadata.model_dump_json())}
