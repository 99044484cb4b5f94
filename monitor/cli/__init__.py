"""The `dosewarden` command. Each module imports the service inside its commands, so that --help is quick."""

import gc
import io
import logging
import os
import sys
import warnings


def main() -> None:
    from monitor.cli.app import app
    from monitor.cli.console import start_log
    from monitor.errors import UserError, safe_message

    # The matrices are small, so further threads only spin. Imports use processes instead.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    gc.set_threshold(50_000)  # at the default, collections during the imports take a tenth of a short command
    os.umask(0o077)  # the store, the archive and an audit's tables are private to their owner
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8")  # Windows would refuse σ in a pipe
    start_log(logging.WARNING)
    if os.environ.get("DOSEWARDEN_DEBUG"):
        app()
    warnings.simplefilter("ignore")  # libraries' warnings, like tracebacks, can quote patient data
    try:
        app()
    except (UserError, OSError) as error:
        place = f": {error.filename}" if isinstance(error, OSError) and error.filename else ""
        print(f"{safe_message(error)}{place}", file=sys.stderr)
        raise SystemExit(2) from None
    except Exception as error:
        print(f"dosewarden failed: {safe_message(error)}. DOSEWARDEN_DEBUG=1 shows the traceback.", file=sys.stderr)
        raise SystemExit(3) from None
