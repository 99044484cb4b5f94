"""Composing a message, and handing it to the mail server."""

import base64
import smtplib
import ssl
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from email import message_from_bytes, policy
from email.message import EmailMessage
from email.utils import format_datetime, make_msgid

from monitor.config.base import read_secret
from monitor.config.service import MailSettings
from monitor.errors import UserError
from monitor.findings.wording import printable


def header_text(text: str) -> str:
    """One line with no encoded word, either of which could start another header."""
    return " ".join(printable(text).split()).replace("=?", "= ?")


@dataclass(frozen=True)
class Email:
    subject: str
    text: str
    html: str = ""
    pictures: Mapping[str, bytes] = field(default_factory=dict)  # PNGs, by content id
    pages: Mapping[str, bytes] = field(default_factory=dict)  # HTML attachments, by file name


def compose(email: Email, *, sender: str, recipients: Sequence[str], at: datetime) -> bytes:
    message = EmailMessage(policy.SMTP.clone(cte_type="7bit"))
    message["From"] = sender
    message["To"] = ", ".join(recipients) or "undisclosed-recipients:;"
    message["Subject"] = header_text(email.subject)
    message["Date"] = format_datetime(at)
    message["Message-ID"] = make_msgid(domain=sender.partition("@")[2])
    message["Auto-Submitted"] = "auto-generated"
    message.set_content(email.text, cte="quoted-printable")
    if email.html:
        message.add_alternative(email.html, subtype="html", cte="quoted-printable")
        page = list(message.iter_parts())[-1]
        for name, png in email.pictures.items():
            page.add_related(png, "image", "png", cid=f"<{name}>", disposition="inline")
    for name, body in email.pages.items():
        message.add_attachment(body, "text", "html", filename=name, params={"charset": "utf-8"})
    return message.as_bytes()


class MailError(UserError):
    """The server cannot be reached or used. Nothing is wrong with the message, so it is worth another try."""


@dataclass(frozen=True)
class Refusal:
    recipient: str
    code: int

    @property
    def permanent(self) -> bool:
        return self.code >= 500


def _explain(error: OSError) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({error.verify_message}). Set mail.ca_file to your CA's certificate"
    if isinstance(error, smtplib.SMTPAuthenticationError):
        return "it refused the login. Check mail.username and the password"
    if isinstance(error, smtplib.SMTPNotSupportedError | ssl.SSLError):
        return "it does not offer the security or login asked for. Check mail.security and mail.port"
    if isinstance(error, smtplib.SMTPSenderRefused):
        return f"it refused the sender ({error.smtp_code}). Check mail.sender, and whether it needs mail.username"
    if isinstance(error, smtplib.SMTPResponseException):
        return f"it answered {error.smtp_code}"
    return f"{error.strerror or 'no answer'}. Check mail.host and mail.port"


@contextmanager
def _session(settings: MailSettings) -> Iterator[smtplib.SMTP]:
    host, port, timeout = settings.host, settings.server_port, settings.timeout_s
    try:
        tls = ssl.create_default_context(cafile=settings.ca_file)
    except OSError:
        raise MailError(f"mail.ca_file {settings.ca_file} is not a readable PEM certificate.") from None
    try:
        if settings.security == "tls":
            server: smtplib.SMTP = smtplib.SMTP_SSL(host, port, timeout=timeout, context=tls)
        else:
            server = smtplib.SMTP(host, port, timeout=timeout)
        try:
            if settings.security == "starttls":
                server.starttls(context=tls)
            if settings.username:
                server.login(settings.username, read_secret(settings.password_env, settings.password_file) or "")
            yield server
            with suppress(OSError):  # the message has been taken, whatever happens to the goodbye
                server.quit()
        finally:
            server.close()
    except OSError as error:
        raise MailError(f"mail server {host}:{port}: {_explain(error)}.") from None


def check_server(settings: MailSettings) -> None:
    with _session(settings) as server:
        server.noop()


def send(settings: MailSettings, message: bytes, recipients: Sequence[str]) -> list[Refusal]:
    """Return the recipients that it did not reach."""
    with _session(settings) as server:
        try:
            refused = server.sendmail(settings.sender, list(recipients), message)
        except smtplib.SMTPRecipientsRefused as error:
            # After a 421 the server hangs up, and even those that it had accepted get nothing.
            return [Refusal(recipient, error.recipients.get(recipient, (421, b""))[0]) for recipient in recipients]
        except smtplib.SMTPDataError as error:
            return [Refusal(recipient, error.smtp_code) for recipient in recipients]
    return [Refusal(recipient, code) for recipient, (code, _) in refused.items()]


def preview(raw: bytes) -> str:
    """An email as a page, for those whose computer opens no .eml file."""
    message = message_from_bytes(raw, policy=policy.default)
    page = next(part.get_content() for part in message.walk() if part.get_content_type() == "text/html")
    for part in message.walk():
        if part["Content-ID"]:
            picture = base64.b64encode(part.get_content()).decode()
            page = page.replace(f'"cid:{part["Content-ID"].strip("<>")}"', f'"data:image/png;base64,{picture}"')
    return str(page)
