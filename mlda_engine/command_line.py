"""What the `mlda` and `horizon` commands share: how they log, fail and exit."""

import logging
import sys

import click

from mlda_engine.errors import InputError


def run(commands: click.Group, name: str) -> None:
    """Run a command. Invalid input gives one line on standard error and exit status 2."""
    logging.basicConfig(level=logging.INFO, format=f"{name}: %(message)s")
    try:
        sys.exit(commands.main(prog_name=name, standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(2)
    except click.Abort:
        sys.exit(130)
    except click.ClickException as error:
        error_message = error.format_message()
    except InputError as error:
        error_message = str(error)
    except OSError as error:
        error_message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    click.echo(f"{name}: {' '.join(error_message.split())}", err=True)
    sys.exit(2)
