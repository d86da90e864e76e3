"""`horizon keys`"""

from pathlib import Path

import click


@click.command(short_help="Make key pairs for clients on other hosts.")
@click.argument("names", metavar="NAME...", nargs=-1, required=True, type=click.Path(path_type=Path))
def keys(names: tuple[Path, ...]) -> None:
    """Make CURVE key pairs, NAME.key and NAME.key_secret, for clients on other hosts.

    Make one pair for the service and one for each client. In the service's settings, stream.secret_key names its own
    .key_secret file, and stream.allowed_keys a directory with the .key file of each client that may connect.
    """
    from tracker.stream.keys import create_key_pair

    for name in names:
        public, secret = create_key_pair(name)
        click.echo(f"{public} (distribute this)\n{secret} (keep this private)")
