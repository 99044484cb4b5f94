"""`verify`."""

import re
from dataclasses import dataclass

from monitor.errors import UserError
from monitor.files import list_files
from monitor.findings.wording import counted
from monitor.site import Site
from monitor.store.verify import check_files, check_queue, check_rows, read_links


@dataclass(frozen=True)
class Verdict:
    faults: tuple[str, ...]
    links: int
    files: int
    head: str
    given_link: int | None  # the link whose head was given

    @property
    def sentence(self) -> str:
        checked = f"{counted(self.links, 'chained row')} and {counted(self.files, 'file')}"
        if self.faults:
            return f"The archive is NOT intact: {counted(len(self.faults), 'fault')} in {checked}."
        return f"The archive is intact: {checked}."


def _read_head(typed: str) -> str:
    """A mail client may wrap the line, and its label may be pasted with it."""
    head = re.sub(r"[\s\u200b>]", "", typed).lower().removeprefix("archivehead:")
    if not re.fullmatch(r"[0-9a-f]{64}", head):
        raise UserError('--head takes the 64 letters and digits after "Archive head:" at the foot of an email.')
    return head


def verify(site: Site, head: str | None = None) -> Verdict:
    """`head` may be any that the chain has had. It proves that nothing up to it was rewritten or cut off."""
    given = None if head is None else _read_head(head)
    files = list_files(site.archive)
    with site.store.read() as db, site.progress("Verifying the archive", None):
        links = read_links(db)
        damage = check_rows(db, links)
        faults = [
            *links.faults,
            *(f"{table} row {row_id} {what}" for (table, row_id), what in damage.items()),
            *check_files(db, site.archive, files),
            *check_queue(db, links.order, damage),
        ]
    given_link = links.heads.index(given) if given in links.heads else None
    if given and given_link is None:
        faults.append(
            f"the given head is not in the chain, which ends at link {len(links.order)}: its tail was cut off, "
            "it was rewritten, or an older backup was restored"
        )
    return Verdict(tuple(faults), len(links.order), len(files), links.heads[-1], given_link)
