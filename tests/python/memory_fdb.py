"""As much of FoundationDB's binding as sbctl uses, over a dictionary.

Transactions run one at a time, so none conflicts.
"""

import functools
import threading
from collections.abc import Callable
from typing import NamedTuple

STAMP_BYTES = 10


class FDBError(Exception):
    pass


class KeyValue(NamedTuple):
    key: bytes
    value: bytes


class Value(bytes):
    """A future that is ready. Like the binding's, it is its own result."""

    def wait(self) -> "Value":
        return self

    def present(self) -> bool:
        return not isinstance(self, Absent)


class Absent(Value):
    pass


class Options:
    def set_timeout(self, milliseconds: int) -> None:
        pass

    set_transaction_timeout = set_timeout


class Store:
    options = Options()

    def __init__(self, data: dict[bytes, bytes]) -> None:
        self.data = data
        self.lock = threading.RLock()

    def set(self, key: bytes, value: bytes) -> None:
        with self.lock:
            self.data[bytes(key)] = bytes(value)

    def clear(self, key: bytes) -> None:
        with self.lock:
            self.data.pop(bytes(key), None)

    __setitem__ = set
    __delitem__ = clear

    def get_range(
        self, begin: bytes, end: bytes, limit: int = 0, reverse: bool = False
    ) -> list[KeyValue]:
        with self.lock:
            found = [KeyValue(*it) for it in self.data.items() if begin <= it[0] < end]
        return sorted(found, reverse=reverse)[: limit or None]

    def get_range_startswith(self, prefix: bytes, **options) -> list[KeyValue]:
        return self.get_range(prefix, prefix + b"\xff", **options)


class Transaction(Store):
    """It works on a copy, which `transactional` commits."""

    def __init__(self, data: dict[bytes, bytes], version: int) -> None:
        super().__init__(dict(data))
        self.snapshot = self
        self.stamp = version.to_bytes(STAMP_BYTES, "big")

    def get(self, key: bytes) -> Value:
        return Value(self.data[key]) if key in self.data else Absent()

    def add(self, key: bytes, amount: bytes) -> None:
        total = sum(int.from_bytes(it, "little") for it in (self.get(key), amount))
        self.set(key, total.to_bytes(len(amount), "little"))

    def get_versionstamp(self) -> Value:
        return Value(self.stamp)

    def set_versionstamped_value(self, key: bytes, template: bytes) -> None:
        value, at = template[:-4], int.from_bytes(template[-4:], "little")
        self.set(key, value[:at] + self.stamp + value[at + STAMP_BYTES :])


class Database(Store):
    version = 0

    def get(self, key: bytes) -> bytes | None:
        return self.data.get(key)

    def create_transaction(self) -> Transaction:
        with self.lock:
            self.version += 1
            return Transaction(self.data, self.version)


def api_version(version: int) -> None:
    pass


@functools.cache
def open(cluster_file: str) -> Database:
    return Database({})


def transactional(body: Callable) -> Callable:
    position = body.__code__.co_varnames.index("tr")

    @functools.wraps(body)
    def run(*arguments, **keywords):
        before, (database, *after) = arguments[:position], arguments[position:]
        if isinstance(database, Transaction):
            return body(*arguments, **keywords)
        with database.lock:
            transaction = database.create_transaction()
            result = body(*before, transaction, *after, **keywords)
            database.data = transaction.data
            return result

    return run
