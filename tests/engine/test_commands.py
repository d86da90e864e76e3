"""The `mlda` commands, and the image files that they read."""

import json
import subprocess
import sys

import cv2
import numpy as np
import pytest
from PIL import Image

from mlda_engine import InputError, psnr_db, read_picture
from mlda_engine.cli import main

DISC = cv2.circle(np.full((120, 160, 3), (200, 120, 40), np.uint8), (80, 60), 45, (20, 90, 30), -1, cv2.LINE_AA)
DISC[:, 140:] = 255


@pytest.fixture
def mlda(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    cv2.imwrite("in.png", DISC)

    def run(arguments, status=0):
        if arguments.startswith(("encode", "decode")):
            pytest.importorskip("constriction")
        monkeypatch.setattr(sys, "argv", ["mlda", *arguments.split()])
        with pytest.raises(SystemExit) as exit_info:
            main()
        output = capsys.readouterr()
        assert (exit_info.value.code or 0) == status, output.err
        return output.err if status == 2 else output.out

    return run


def test_tree_keeps_its_budget_and_tiles_the_image(mlda):
    atoms, covered = json.loads(mlda("tree in.png --leaves 40 --json --out out.png")), np.zeros(DISC.shape[:2])
    for x, y, side in (atom["square"] for atom in atoms):
        covered[y : y + side, x : x + side] += 1
    assert 1 < len(atoms) <= 40
    assert (covered == 1).all()
    assert cv2.imread("out.png").shape == DISC.shape


def test_lines_lists_and_draws_the_straight_edge(mlda):
    (edge,) = json.loads(mlda("lines in.png --count 1 --json --out out.png"))
    assert edge["line"] == pytest.approx([139.5, -0.5, 139.5, 119.5], abs=1)
    assert cv2.imread("out.png")[60, 140, 0] < 200
    assert "139.5" in mlda("lines in.png")


def test_lines_reports_the_road_between_two_edges(mlda):
    image = np.full((200, 300, 3), (40, 120, 60), np.uint8)
    image[80:110] = 150
    cv2.imwrite("road.png", image)
    first, second = json.loads(mlda("lines road.png --json --out out.png"))
    (road,) = first["roads"]
    assert second["roads"] == [road]
    assert road["width"] == pytest.approx(30, abs=0.5)
    assert road["centre_line"][1::2] == pytest.approx([94.5, 94.5], abs=0.5)
    assert min(first["significance"], second["significance"]) > 10
    blue, _, red = cv2.imread("out.png")[86, 150]
    assert blue > 150 > red
    assert "30.0 pixels wide" in mlda("lines road.png")
    assert mlda("lines road.png --json --min-length 400") == mlda("lines road.png --json --min-contrast 200") == "[]\n"


def test_path_goes_round_the_disc_or_reports_no_path(mlda):
    curve = json.loads(mlda("path in.png --from 80,15 --to 80,105 --json --out out.png"))
    assert curve["length"] == pytest.approx(45 * np.pi, rel=0.08)
    assert [curve["points"][0], curve["points"][-1]] == [[80, 15], [80, 105]]
    assert json.loads(mlda("path in.png --from 80,15 --to 140,9 --json", 1)) == {"points": [], "length": None}


def test_graph_counts_and_exports(mlda, tmp_path):
    assert "2 connected components" in mlda("graph in.png --svg out.svg --out out.png")
    assert (tmp_path / "out.svg").read_text().startswith("<svg")
    assert json.loads(mlda("graph in.png --json"))["size"] == [160, 120]


@pytest.mark.parametrize("options", ["", "--mgm", "--leaves 100"])
def test_wedgelets_draw_the_approximation_whose_psnr_is_printed(mlda, options):
    output = mlda(f"wedgelets in.png --out out.png {options}")
    psnr = cv2.PSNR(DISC, cv2.imread("out.png"))
    assert psnr > 32
    assert f"{psnr:.2f} dB" in output


def test_encode_then_decode(mlda):
    mlda("encode in.png out.wdg --psnr 40 --out expected.png")
    mlda("decode out.wdg out.png")
    assert np.array_equal(cv2.imread("out.png"), cv2.imread("expected.png"))
    assert cv2.PSNR(DISC, cv2.imread("out.png")) >= 40


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("tree missing.png", "No such file"),
        ("tree empty.png", "not an image"),
        ("lines cut.png", "truncated"),
        ("tree in.png --out in.png", "overwrite"),
        ("tree in.png --out out.txt", ".png"),
        ("tree in.png --leaves 0", "--leaves"),
        ("tree in.png --alpha nan", "finite"),
        ("lines in.png --min-length -1", "min_length"),
        ("lines in.png --min-significance nan", "min_significance"),
        ("path in.png --from 1 --to 2,2", "such as"),
        ("path in.png --from 1,1 --to 500,2", "160x120"),
        ("wedgelets in.png --mgm --leaves 9", "--leaves"),
        ("wedgelets in.png --mgm --penalty nan", "weight"),
        ("encode in.png cut.png --psnr 30", "such as .wdg"),
        ("decode in.png cut.png", "not a file written"),
    ],
)
def test_invalid_input_gives_one_line_and_changes_no_file(mlda, tmp_path, arguments, expected_message):
    (tmp_path / "empty.png").touch()
    (tmp_path / "cut.png").write_bytes((tmp_path / "in.png").read_bytes()[:-200])
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    (line,) = mlda(arguments, 2).splitlines()
    assert expected_message in line
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_help_loads_no_heavy_library():
    script = "import sys, mlda_engine.cli; print({'numpy', 'numba', 'cv2'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_images_are_read_as_displayed(tmp_path):
    rgb, exif = Image.fromarray(DISC[..., ::-1]), Image.Exif()
    exif[0x0112] = 6  # display rotated clockwise
    rgb.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "rotated.jpg", exif=exif, quality=98, subsampling=0)
    rgb.quantize().save(tmp_path / "palette.png")
    rgb.convert("CMYK").save(tmp_path / "print.tif")
    cv2.imwrite(tmp_path / "deep.png", DISC * np.uint16(257))
    alpha = np.where((DISC == 255).all(axis=2), 0, 255).astype(np.uint8)
    cv2.imwrite(tmp_path / "alpha.png", np.dstack([DISC & alpha[..., None], alpha]))
    for file in tmp_path.iterdir():
        assert psnr_db(DISC, read_picture(file)) > 40, file
    cv2.imwrite(tmp_path / "grey.png", DISC[..., 0] * np.uint16(257))
    assert np.array_equal(read_picture(tmp_path / "grey.png"), DISC[..., 0])


@pytest.mark.parametrize("size", ["16001 10", "9000 9000", "60000 60000"])
def test_oversized_image_is_rejected_from_its_header(tmp_path, size):
    (tmp_path / "large.pgm").write_text(f"P5 {size} 255 ")
    with pytest.raises(InputError, match="over the limit"):
        read_picture(tmp_path / "large.pgm")
