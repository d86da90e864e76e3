"""`mlda encode` and `mlda decode`."""

from pathlib import Path

import click

from mlda_engine.cli.options import FILE, image_argument, open_image, out_option, outline_option
from mlda_engine.errors import InputError
from mlda_engine.io.outputs import validate_output_paths, write_atomically


@click.command()
@image_argument
@click.argument("file", type=FILE)
@click.option("--psnr", type=float, required=True, metavar="DB", help="Minimum PSNR. `inf` is lossless.")
@out_option
def encode(image_path: Path, file: Path, psnr: float, out: Path | None) -> None:
    """Compress an image into a wedgelet FILE. Best on cartoons."""
    from tqdm import tqdm

    from mlda_engine.codec import rate_control
    from mlda_engine.io.images import IMAGE_SUFFIXES, write_picture

    if file.suffix.lower() in IMAGE_SUFFIXES:
        raise InputError(f"{file} is an image file name: give the encoded file another extension, such as .wdg")
    image = open_image(image_path, out, file)
    with tqdm(desc="encoded", unit=" tiles", delay=2, leave=False, disable=None) as bar:
        result = rate_control.encode(image, psnr, on_tile=bar.update)
    with write_atomically(file) as temporary_path:
        temporary_path.write_bytes(result.data)
    if out:
        write_picture(out, result.picture)
    bits_per_pixel = 8 * len(result.data) / (image.shape[0] * image.shape[1])
    click.echo(f"{len(result.data)} bytes, {bits_per_pixel:.4f} bits a pixel, PSNR {result.psnr_db:.2f} dB")


@click.command()
@click.argument("file", type=FILE)
@image_argument
@outline_option(default=False)
def decode(file: Path, image_path: Path, outline: bool) -> None:
    """Decode a wedgelet FILE into an image."""
    from mlda_engine.codec import container, decoder
    from mlda_engine.drawing.geometry import draw_leaves
    from mlda_engine.io.images import validate_image_path, write_picture

    validate_output_paths([file], [validate_image_path(image_path)])
    try:
        data = container.read_container(file)
        image = decoder.decode(data)
    except InputError as error:
        raise InputError(f"{file}: {error}") from error
    write_picture(image_path, draw_leaves(image, *decoder.decode_outline(data)) if outline else image)
