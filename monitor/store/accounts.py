"""The review site's logins."""

import unicodedata
from dataclasses import dataclass, field

from sqlalchemy import Connection, select
from werkzeug.security import check_password_hash, generate_password_hash

from monitor.errors import UserError
from monitor.findings.wording import plain
from monitor.store.bulk import insert
from monitor.store.schema import accounts

ROLES = ("viewer", "reviewer")
MIN_PASSWORD, MAX_PASSWORD, MAX_NAME = 12, 256, 80


@dataclass(frozen=True)
class Account:
    name: str
    role: str
    password_hash: str = field(repr=False)


def name_key(name: str) -> str:
    """Names that differ only in case or spacing are one name."""
    return plain(unicodedata.normalize("NFKC", name))


def hash_password(password: str) -> str:
    if not MIN_PASSWORD <= len(password) <= MAX_PASSWORD:
        raise UserError(f"A password needs {MIN_PASSWORD} to {MAX_PASSWORD} characters. A few words make a good one.")
    return generate_password_hash(unicodedata.normalize("NFKC", password), "scrypt")


def password_fits(password_hash: str, password: str) -> bool:
    return check_password_hash(password_hash, unicodedata.normalize("NFKC", password))


def everyone(db: Connection) -> list[Account]:
    query = select(accounts.c.name, accounts.c.role, accounts.c.password_hash).order_by(accounts.c.name)
    return [Account(*row) for row in db.execute(query)]


def find(db: Connection, name: str) -> Account | None:
    return next((account for account in everyone(db) if name_key(account.name) == name_key(name)), None)


def existing(db: Connection, name: str) -> Account:
    if account := find(db, name):
        return account
    raise UserError("There is no login with that name. `dosewarden user list` shows them.")


def _role(role: str) -> str:
    if role.lower() not in ROLES:
        raise UserError("The role is viewer or reviewer.")
    return role.lower()


def add(db: Connection, name: str, role: str, password: str) -> None:
    name = " ".join(name.split())
    if not (name and name.isprintable() and len(name) <= MAX_NAME):
        raise UserError(f"A login's name needs 1 to {MAX_NAME} printable characters.")
    if find(db, name):
        raise UserError("That login exists already. `dosewarden user password` gives it a new password.")
    insert(db, accounts, name=name, role=_role(role), password_hash=hash_password(password))


def set_password(db: Connection, name: str, password: str) -> None:
    own = accounts.c.name == existing(db, name).name
    db.execute(accounts.update().where(own).values(password_hash=hash_password(password)))


def set_role(db: Connection, name: str, role: str) -> None:
    db.execute(accounts.update().where(accounts.c.name == existing(db, name).name).values(role=_role(role)))


def remove(db: Connection, name: str) -> None:
    db.execute(accounts.delete().where(accounts.c.name == existing(db, name).name))
