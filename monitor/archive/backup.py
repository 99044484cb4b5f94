"""`backup` and `restore`: a whole site as one zip file."""

import filecmp
import zlib
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

from monitor.archive.verify import Verdict, verify
from monitor.config.site import Config, load_config
from monitor.errors import UserError
from monitor.files import list_files, scratch_folder, whole_file
from monitor.site import Site, open_site
from monitor.store import chain, reports
from monitor.store.database import Store, store_url
from monitor.store.snapshot import load_snapshot, open_snapshot, require_empty, snapshot
from monitor.store.upgrade import require_known, store_format

STORE, CONFIG = "store.db", "dosewarden.toml"
EDITED = ("rules", "reports")


@dataclass(frozen=True)
class Backup:
    file: Path
    head: str
    missing: tuple[str, ...]  # reports whose files the archive has lost


def _target(site: Site, out: Path | None) -> Path:
    out = out or site.config.folder / "backups"
    if out.is_dir() or not out.suffix:
        out /= f"dosewarden-{site.now():%Y-%m-%d-%H%M%S}.zip"
    if out.exists():
        raise UserError(f"{out} exists. Give --out another name, or a folder.")
    if any(out.resolve().is_relative_to(site.config.folder / name) for name in ("archive", *EDITED)):
        raise UserError("--out is inside a folder that the backup holds. Choose another.")
    return out


def back_up(site: Site, config_file: Path, out: Path | None = None) -> Backup:
    """It waits for no run. Filed reports never change, so the snapshot's own list of them makes it consistent."""
    target = _target(site, out)
    folder = site.config.folder
    with site.progress("Backing up", None), scratch_folder(target.parent) as scratch, whole_file(target) as partial:
        store_file = scratch / STORE
        snapshot(site.store, store_file)
        with open_snapshot(store_file) as copy, copy.read() as db:
            head = chain.head(db)
            filed = reports.filed(db)
        present = list_files(site.archive)
        names = [f"archive/{name}" for name in filed & present]
        names += [f"{edited}/{name}" for edited in EDITED for name in list_files(folder / edited)]
        with ZipFile(partial, "w", ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as bundle:
            bundle.write(store_file, STORE)
            bundle.write(config_file, CONFIG)
            for name in sorted(names):
                bundle.write(folder / name, name)
    return Backup(target, head, tuple(sorted(filed - present)))


def _unpack(backup: Path, folder: Path) -> None:
    try:
        with ZipFile(backup) as bundle:
            if not {STORE, CONFIG} <= set(bundle.namelist()):
                raise UserError(f"{backup.name} holds no store, so `dosewarden backup` did not write it.")
            bundle.extractall(folder)
    except (BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError):
        raise UserError(f"{backup.name} is damaged, or is no backup. Use another copy.") from None
    with open_snapshot(folder / STORE) as store, store.read() as db:
        require_known(store_format(db), "backup")


def _place_files(unpacked: Path, config: Config) -> None:
    names = [f"{folder}/{name}" for folder in ("archive", *EDITED) for name in sorted(list_files(unpacked / folder))]
    for name in names:
        if (config.folder / name).exists() and not filecmp.cmp(unpacked / name, config.folder / name, shallow=False):
            raise UserError(f"{name} differs from the backup's, and a restore overwrites nothing. Use a new folder.")
    for name in names:
        (config.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (unpacked / name).replace(config.folder / name)


def restore(backup: Path, config_file: Path) -> Verdict:
    """Into the config's folder. A config that is there already is kept, and says where the store goes."""
    if config_file.is_dir():
        config_file /= CONFIG
    with scratch_folder(config_file.parent) as unpacked:
        _unpack(backup, unpacked)
        if not config_file.exists():
            (unpacked / CONFIG).replace(config_file)
        config = load_config(config_file)
        with closing(Store(store_url(config))) as store:
            require_empty(store)
            _place_files(unpacked, config)
            load_snapshot(unpacked / STORE, store)
    with open_site(config) as site:
        return verify(site)
