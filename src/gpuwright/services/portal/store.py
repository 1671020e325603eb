"""What the portal keeps, in SQLite: credentials, people's keys and groups, and the log of who did what."""

import hashlib
import json
import secrets
import sqlite3
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

from gpuwright.services.common import database

FORMAT = 1
_SCHEMA = """
CREATE TABLE credentials (
    id INTEGER PRIMARY KEY AUTOINCREMENT, user TEXT, kind TEXT, label TEXT, created REAL, expires REAL,
    used REAL, parent INTEGER REFERENCES credentials ON DELETE CASCADE, digest TEXT UNIQUE
);
CREATE INDEX credentials_by_user ON credentials (user);
CREATE INDEX credentials_by_parent ON credentials (parent);
CREATE TABLE keys (id INTEGER PRIMARY KEY AUTOINCREMENT, user TEXT, line TEXT, UNIQUE (user, line));
CREATE TABLE groups (user TEXT PRIMARY KEY, names TEXT, expires REAL);
CREATE TABLE slots (user TEXT, slot INTEGER, workspace TEXT, used REAL, PRIMARY KEY (user, slot));
CREATE TABLE events (id INTEGER PRIMARY KEY, time REAL, user TEXT, action TEXT, subject TEXT, detail TEXT);
CREATE TABLE secrets (name TEXT PRIMARY KEY, value BLOB);
"""
_COLUMNS = "id, user, kind, label, created, expires, used, parent"


class Kind(StrEnum):
    INVITATION = "invitation"
    SESSION = "session"
    TOKEN = "token"
    # A ticket takes a session to a workspace's origin, where it becomes a visit.
    TICKET = "ticket"
    VISIT = "visit"


@dataclass(frozen=True)
class Credential:
    id: int
    user: str
    kind: str
    label: str
    created: float
    expires: float
    used: float | None
    # The session that it ends with.
    parent: int | None


def _digest(secret: str) -> str:
    """A secret is 256 random bits, so a plain hash is enough to keep it out of the file."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


class Store:
    def __init__(self, path: Path) -> None:
        path.touch(0o600)
        database.prepare(path, _SCHEMA, FORMAT)
        self._db = sqlite3.connect(path, isolation_level=None)
        self._db.execute("PRAGMA foreign_keys = ON")

    def close(self) -> None:
        self._db.close()

    def _rows(self, query: str, *values: object) -> list[Any]:
        return self._db.execute(query, values).fetchall()

    def issue(self, user: str, kind: Kind, seconds: float, label: str = "", parent: int | None = None) -> str:
        """Make a credential, and return its secret. Only its hash is kept."""
        secret, now = f"gpw_{secrets.token_urlsafe(32)}", time.time()
        values = user, kind, label, now, now + seconds, parent, _digest(secret)
        self._rows("INSERT INTO credentials VALUES (NULL, ?, ?, ?, ?, ?, NULL, ?, ?)", *values)
        return secret

    def find(self, secret: str, kind: Kind) -> Credential | None:
        query = f"SELECT {_COLUMNS} FROM credentials WHERE digest = ? AND kind = ? AND expires > ?"
        return next((Credential(*row) for row in self._rows(query, _digest(secret), kind, time.time())), None)

    def redeem(self, secret: str, kind: Kind) -> Credential | None:
        """Return a credential that works once, and delete it."""
        if found := self.find(secret, kind):
            self.revoke(found.user, found.id)
        return found

    def note_use(self, credential: Credential) -> None:
        if time.time() - (credential.used or 0) > 3600:
            self._rows("UPDATE credentials SET used = ? WHERE id = ?", time.time(), credential.id)

    def credentials(self, user: str, kind: Kind) -> list[Credential]:
        query = f"SELECT {_COLUMNS} FROM credentials WHERE user = ? AND kind = ? AND expires > ?"
        return [Credential(*row) for row in self._rows(query, user, kind, time.time())]

    def is_valid(self, credential_id: int) -> bool:
        return bool(
            self._rows("SELECT 1 FROM credentials WHERE id = ? AND expires > ?", credential_id, time.time())
        )

    def revoke(self, user: str, credential_id: int) -> bool:
        return bool(
            self._rows("DELETE FROM credentials WHERE user = ? AND id = ? RETURNING id", user, credential_id)
        )

    def people(self) -> set[str]:
        """Return everybody who has a credential or a key here."""
        return {user for (user,) in self._rows("SELECT user FROM credentials UNION SELECT user FROM keys")}

    def forget(self, user: str) -> None:
        for table in ("credentials", "keys", "groups", "slots"):
            self._rows(f"DELETE FROM {table} WHERE user = ?", user)

    def keys(self, user: str) -> dict[int, str]:
        return dict(self._rows("SELECT id, line FROM keys WHERE user = ?", user))

    def add_key(self, user: str, line: str) -> None:
        self._rows("INSERT OR IGNORE INTO keys VALUES (NULL, ?, ?)", user, line)

    def delete_key(self, user: str, key_id: int) -> bool:
        return bool(self._rows("DELETE FROM keys WHERE user = ? AND id = ? RETURNING id", user, key_id))

    def set_groups(self, user: str, groups: Sequence[str], seconds: float) -> None:
        self._rows("REPLACE INTO groups VALUES (?, ?, ?)", user, json.dumps(groups), time.time() + seconds)

    def groups(self, current: bool = True) -> dict[str, set[str]]:
        """Return what the provider said at each person's last sign-in, by default only while that counts."""
        rows = self._rows("SELECT user, names FROM groups WHERE expires > ?", time.time() * current)
        return {user: set(json.loads(names)) for user, names in rows}

    def slots(self, user: str) -> dict[int, str]:
        """Return the workspace that each of a person's slots had last, the least recently used first."""
        return dict(self._rows("SELECT slot, workspace FROM slots WHERE user = ? ORDER BY used", user))

    def set_slot(self, user: str, slot: int, workspace: str) -> None:
        self._rows("REPLACE INTO slots VALUES (?, ?, ?, ?)", user, slot, workspace, time.time())

    def record(self, user: str, action: str, subject: str = "", detail: str = "") -> None:
        self._rows(
            "INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?)",
            time.time(),
            user,
            action,
            subject,
            detail[:1000],
        )

    def events(self, before: int | None, user: str | None, count: int) -> list[dict[str, Any]]:
        """Return the newest events, or those older than the one with the ID ``before``."""
        query = """
            SELECT * FROM events WHERE id < coalesce(?, 1e18) AND user = coalesce(?, user)
            ORDER BY id DESC LIMIT ?"""
        keys = ("id", "time", "user", "action", "subject", "detail")
        return [dict(zip(keys, row, strict=True)) for row in self._rows(query, before, user, count)]

    def prune(self, days: int) -> None:
        self._rows("DELETE FROM credentials WHERE expires < ?", time.time())
        self._rows("DELETE FROM events WHERE time < ?", time.time() - days * 86400)

    def secret(self, name: str, make: Callable[[], bytes]) -> bytes:
        """Return one of the portal's own keys, which is made at the first call."""
        if not (rows := self._rows("SELECT value FROM secrets WHERE name = ?", name)):
            rows = self._rows("INSERT INTO secrets VALUES (?, ?) RETURNING value", name, make())
        return bytes(rows[0][0])
