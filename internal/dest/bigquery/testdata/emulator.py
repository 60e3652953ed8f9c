"""Runs local-bigquery in memory, with some documented behaviour that it lacks.

It prints the addresses of the REST and the gRPC API, and serves until its input ends.
"""

# What it imports is installed only for the emulator's own Python.
# mypy: disable-error-code="import-not-found,import-untyped"

import concurrent.futures
import functools
import gc
import logging
import os
import pathlib
import re
import socket
import sys
import threading
from collections.abc import Callable
from typing import Any

import duckdb
import grpc
import uvicorn
from google.cloud.bigquery_storage_v1 import types
from local_bigquery import app, errors
from local_bigquery.catalog import datasets, ddl, metadata, names, row_access, tabledata
from local_bigquery.engine import database
from local_bigquery.engine import types as columns
from local_bigquery.grpc import server, write
from local_bigquery.jobs import merge, query, runner, store
from local_bigquery.settings import settings
from sqlglot import exp

Function = Callable[..., Any]

settings.data_dir = pathlib.Path(sys.argv[1])
logging.getLogger("sqlglot").setLevel(logging.ERROR)


# It wants two extensions that DuckDB would download: DuckLake, for its tables, and one for
# geography. It does without them, and may reach neither files nor the network.
def connect(config: dict[str, Any], connect: Function = duckdb.connect) -> Any:
    con = connect(config=config | {"autoinstall_known_extensions": False, "enable_external_access": False, "threads": 1})

    class Connection:
        def execute(self, sql: str) -> None:
            if not sql.startswith("SET ducklake"):
                con.execute(re.sub(r"^ATTACH '[^']*'", "ATTACH ':memory:'", sql))

        def __getattr__(self, name: str) -> Any:
            return getattr(con, name)

    return Connection()


def attach(con: Any, project: str) -> None:
    con.execute(f"ATTACH IF NOT EXISTS ':memory:' AS {database.quote(project)}")
    database._attached.add(project)


duckdb.connect, database._attach = connect, attach
database.FUNCTIONS = [path for path in database.FUNCTIONS if path.stem != "geography"]
database.projects = lambda: sorted(database._attached)

# For speed alone, it keeps jobs in a dict, remembers its catalog between changes, and
# leaves the values in the sink's own tables to the INSERT to check.
sys.modules["pandas"] = None  # type: ignore[assignment]  # which DuckDB would look for at every parameter
jobs: dict[tuple[str, str], Any] = {}
catalog: dict[tuple[str, str], Any] = {}
changing: list[Function] = []


def fetch(sql: str, params: Any = None, fetch: Function = database.fetch) -> Any:
    known, key = catalog, (sql, str(params))
    if changing or "_results" in key[1]:
        return fetch(sql, params)
    if key not in known:
        known[key] = fetch(sql, params)
    return known[key]


def change(do: Function, *args: Any) -> Any:
    global catalog
    changing.append(do)
    try:
        return do(*args)
    finally:
        catalog = {}
        changing.pop()


database.fetch = metadata.fetch = row_access.fetch = fetch
database.execute = metadata.execute = functools.partial(change, database.execute)
tabledata._unconvertible = lambda schema, rows, check=tabledata._unconvertible: [[]] * len(rows) if "sink" in schema else check(schema, rows)
gc.set_threshold(100_000)
query._run = lambda *args, run=query._run: change(run, *args) if isinstance(args[1], query.DDL) else run(*args)


def save(job: Any) -> Any:
    jobs[job.jobReference.projectId, job.jobReference.jobId] = job
    return job


store.save, store.load = save, lambda project, job: jobs.get((project, job))


# A MERGE may be part of a transaction. It finds out with a BEGIN, which would abort that.
class Nested:
    def __init__(self, cur: Any) -> None:
        self.cur = cur

    def execute(self, sql: str, *args: Any) -> Any:
        if sql == "BEGIN" and len({self.cur.execute("SELECT txid_current()").fetchone() for _ in range(2)}) == 1:
            raise duckdb.TransactionException()
        return self.cur.execute(sql, *args)


merge.run = lambda cur, *args, run=merge.run: run(Nested(cur), *args)


# Of two transactions that update a table, one is cancelled.
def from_exception(error: Exception, translate: Function = runner.from_exception) -> Any:
    found = translate(error)
    if re.search(r"conflict on|write-write conflict|transaction conflict", found.message, re.I):
        return errors.BigQueryError("invalidQuery", "Transaction is aborted due to concurrent update against table")
    return found


runner.from_exception = from_exception


# Some prefixes are reserved, in any case.
def column(name: str, check: Function = names.column) -> None:
    check(name)
    if re.match(r"_(table_|file_|partition|row_timestamp)", name, re.I):
        raise errors.BigQueryError("invalidQuery", f"Invalid field name {name}")


names.column = column


# A STRING column has the collation that it names, or else its dataset's, and COLLATE(x, '')
# removes it. In a MERGE, the target's alias hides a column of the same name.
def run(cur: Any, tree: Any, context: Any, *args: Any, run: Function = query._run) -> Any:
    if isinstance(tree, exp.Merge):
        assigned = [change.this.name for update in tree.find_all(exp.Update) for change in update.expressions]
        if tree.this.alias in assigned:
            raise errors.BigQueryError("invalidQuery", f"Cannot update the whole row {tree.this.alias}")
        for named in list(tree.find_all(exp.Kwarg)):  # It parses a MERGE twice, and then no longer knows PARSE_JSON's argument.
            named.replace(named.expression)
        for cast in list(tree.find_all(exp.Cast)):  # Its BIGNUMERIC has only 20 digits before the point, so the column converts the text.
            if cast.to.is_type("bigdecimal"):
                cast.replace(cast.this)
    for call in tree.find_all(exp.Collate):
        if not call.expression.name:
            call.set("expression", exp.var("C"))
    for definition in list(tree.find_all(exp.ColumnDef)):
        if definition.kind and definition.kind.is_type("text"):
            project, dataset, _ = names.reference(tree.find(exp.Table), context.project_id, context.dataset_id)
            collation = datasets.get(project, dataset).defaultCollation
            if named := definition.find(exp.CollateColumnConstraint):
                collation = named.parent.pop().kind.this.name
            if collation:
                definition.meta["collation"] = collation
                definition.append("constraints", exp.ColumnConstraint(kind=exp.CollateColumnConstraint(this=exp.var("NOCASE"))))
    return run(cur, tree, context, *args)


def fields(schema: Any, evaluate: Any, fields: Function = ddl._fields) -> Any:
    collated = [c for c in schema.find_all(exp.ColumnDef) if "collation" in c.meta]
    return fields(schema, evaluate) + [{"name": c.name, "collation": c.meta["collation"]} for c in collated]


query._run, ddl._fields = run, fields


# A NUMERIC has at most 29 digits before the point.
def scalar(kind: Any, describe: Function = columns._scalar) -> Any:
    if kind.id == "decimal" and kind.children[0][1] - kind.children[1][1] > 29:
        return "BIGNUMERIC", str(kind)
    return describe(kind)


columns._scalar = scalar


# An append and a finalize exclude each other, and an error has its StorageError.
streams = threading.Lock()
Code = types.StorageError.StorageErrorCode


def refusal(code: Any) -> Any:
    status = write._status(grpc.StatusCode.INVALID_ARGUMENT, code.name)
    status.details.add().Pack(types.StorageError.pb(types.StorageError(code=code)))
    return types.AppendRowsResponse(error=status)


def append(stream: Any, rows: Any, offset: int | None, append: Function = write._append) -> Any:
    with streams:
        if stream.finalized:
            return refusal(Code.STREAM_FINALIZED)
        response = append(stream, rows, offset)
        if any("no such field" in error.message for error in response.row_errors):
            return refusal(Code.SCHEMA_MISMATCH_EXTRA_FIELDS)
        return response


def finalize(request: Any) -> Any:
    with streams:
        if request.name not in write._streams:
            raise write.StorageError(grpc.StatusCode.NOT_FOUND, "Stream is not found")
        return write.finalize(request)


write._append = append
server.SERVICES["google.cloud.bigquery.storage.v1.BigQueryWrite"]["FinalizeWriteStream"] = server._unary(
    finalize, types.FinalizeWriteStreamRequest, types.FinalizeWriteStreamResponse
)

# Each open connection takes a thread, and an append may have 20 MB.
storage = grpc.server(concurrent.futures.ThreadPoolExecutor(1000), options=[("grpc.max_receive_message_length", 20_000_000)])
storage.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(*service) for service in server.SERVICES.items()])
storage_port = storage.add_insecure_port("127.0.0.1:0")
storage.start()
database.connection()

rest = socket.create_server(("127.0.0.1", 0))
rest.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
threading.Thread(target=uvicorn.Server(uvicorn.Config(app, log_level="error")).run, args=([rest],), daemon=True).start()
print(f"127.0.0.1:{rest.getsockname()[1]} 127.0.0.1:{storage_port}", flush=True)
sys.stdin.read()
os._exit(0)
