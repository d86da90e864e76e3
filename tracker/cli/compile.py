"""`horizon compile`."""

import logging
import tempfile
import time

import click

from mlda_engine.errors import InputError

log = logging.getLogger(__name__)


@click.command("compile")
def compile_kernels() -> None:
    """Compile the tracker now, so that its first launch is quick.

    Run it after each install or upgrade, on the processor and as the user that will run the tracker.
    """
    from mlda_engine.runtime.jit import get_cache_directory
    from tracker.horizon.tracker import HorizonTracker
    from tracker.service.compilation import compile_in_parallel

    directory, start_s = get_cache_directory(), time.monotonic()
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        raise InputError(f"cannot write the kernel cache {directory}: {error.strerror}; set XDG_CACHE_HOME") from None
    log.info("compiling the kernels that are not yet in %s", directory)
    compile_in_parallel()
    HorizonTracker().warm_up()
    click.echo(f"The kernels are ready in {directory}, after {time.monotonic() - start_s:.1f} s.")
