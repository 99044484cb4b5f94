"""Opening a store: creating it, or migrating it after a backup."""

from pathlib import Path

from alembic import command
from alembic.config import Config as AlembicConfig
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import URL, Connection

from monitor.errors import UserError
from monitor.store.database import Store

MIGRATIONS = Path(__file__).parent / "migrations"


class NoStore(UserError):
    def __init__(self) -> None:
        super().__init__("This site has no store yet. Start it with `dosewarden run`.")


def open_store(url: URL, *, create: bool) -> Store:
    store = Store(url)
    if store.file and not store.file.exists():
        if not create:
            raise NoStore
        store.file.parent.mkdir(parents=True, exist_ok=True)
        store.file.touch(0o600)
    return store


def older_format(store: Store, *, create: bool) -> str | None:
    """None when the store has this release's format, and "" when it is empty."""
    with store.read() as db:
        found = store_format(db)
    if found:
        require_known(found, "store")
    elif not create:
        raise NoStore
    return None if found == ScriptDirectory(MIGRATIONS).get_current_head() else found


def store_format(db: Connection) -> str:
    return MigrationContext.configure(db).get_current_revision() or ""


def require_known(found: str, what: str) -> None:
    if found not in {script.revision for script in ScriptDirectory(MIGRATIONS).walk_revisions()}:
        raise UserError(f"The {what} has format {found}, from a newer release of dosewarden. Install that release.")


def migrate(db: Connection, revision: str = "head") -> None:
    alembic = AlembicConfig(attributes={"connection": db})
    alembic.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(alembic, revision)
