import base64
import io
import os
import struct
import sys
import zlib

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageFilter, TiffImagePlugin
from support import COMMAND, cli, process, skimage_photo

from aspecd_fr import PhotoError
from aspecd_fr.faces.engine import Job, load_engine
from aspecd_fr.faces.photo_files import MAX_FILE_BYTES
from aspecd_fr.faces.photos import Picture, as_photos
from aspecd_fr.templates import unit

Turn = Image.Transpose


def analyse(photo, **options):
    return next(load_engine().analyse([Job(photo, **options)]))


def likeness(photo, other):
    found = analyse(photo), analyse(other)
    assert not found[0].reason, found[0].reason
    return float(unit(found[0].faces[0].template) @ unit(found[1].faces[0].template))


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    ("kind", "mode"),
    [
        *(
            (kind, "RGB")
            for kind in ("HEIF", "WEBP", "AVIF", "PNG", "TIFF", "BMP", "GIF", "JPEG2000")
        ),
        *(("JPEG", mode) for mode in ("L", "CMYK")),
        *(("PNG", mode) for mode in ("P", "RGBA", "LA")),
        ("TIFF", "CMYK"),
    ],
)
def test_formats_and_modes(portrait, tmp_path, kind, mode):
    image = Image.open(portrait)
    (tmp_path / "фото 1.TXT").write_bytes(
        saved(image.quantize() if mode == "P" else image.convert(mode), kind)
    )
    assert likeness(tmp_path / "фото 1.TXT", portrait) > 0.88


@pytest.mark.parametrize("factor", [1, 2, 4, 8])
@pytest.mark.parametrize(
    "options", [{}, {"progressive": True}, {"subsampling": 0}, {"keep_rgb": True}]
)
def test_a_jpeg_has_pillows_pixels_at_every_scale(portrait, factor, options):
    content = saved(Image.open(portrait).resize((333, 301)), "JPEG", **options)
    expected = Image.open(io.BytesIO(content))
    expected.draft("RGB", (333 // factor, 301 // factor))
    pixels, shrunk = Picture(content).pixels(factor)
    assert shrunk == factor and np.abs(pixels[..., ::-1] - np.asarray(expected, int)).max() <= 2


def tiff(*pages):
    """Of (image, tags) pairs."""
    file = io.BytesIO()
    with TiffImagePlugin.AppendingTiffWriter(file) as writer:
        for image, tags in pages:
            image.save(writer, "TIFF", tiffinfo=tags)
            writer.newFrame()
        return file.getvalue()


@pytest.mark.parametrize("tags", [{254: 1}, {255: 2}, {}])
def test_a_tiff_is_read_at_full_size_wherever_its_thumbnail_is(portrait, tags):
    full = Image.open(portrait)
    small, other = full.resize((43, 40)), Image.new("RGB", (500, 900))
    for pages in (
        [(small, tags), (full, {})],
        [(small, tags), (full.resize((160, 150)), tags), (full, {}), (other, {})],
        [(full, {}), (small, tags)],
        [(full, {}), (other, {})],
    ):
        picture = Picture(tiff(*pages))
        assert picture.pixel_count() == 320 * 300
        assert np.array_equal(picture.pixels(1)[0], np.asarray(full)[..., ::-1])


@pytest.mark.parametrize(
    ("tags", "cause"),
    [({254: 1}, "thumbnail"), ({254: 1, 50706: b"\1\4\0\0"}, "DNG"), ({50706: b"\1\4\0\0"}, "DNG")],
)
def test_a_tiff_whose_full_image_cannot_be_read_is_refused_by_name(portrait, tags, cause):
    found = analyse(tiff((Image.open(portrait), tags)))
    assert found.code == "not_a_photo" and cause in found.reason


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_transparent_pixels_are_white_in_every_strip(mode):
    image = Image.new(mode, (600, 600), {"RGBA": (0, 0, 0, 255), "LA": (0, 255), "P": 1}[mode])
    image.paste(0, (0, 500, 600, 600))
    if mode == "P":
        image.putpalette([9, 9, 9, 0, 0, 0])
    pixels = Picture(saved(image, "PNG", **{"transparency": 0} if mode == "P" else {})).pixels(1)[0]
    assert (pixels[:500] == 0).all() and (pixels[500:] == 255).all()


@pytest.mark.parametrize("suffix", [".png", ".tiff"])
@pytest.mark.parametrize("flags", [cv2.IMREAD_COLOR, cv2.IMREAD_GRAYSCALE])
def test_sixteen_bits(portrait, suffix, flags):
    pixels = cv2.imread(str(portrait), flags)
    assert (
        likeness(cv2.imencode(suffix, pixels.astype(np.uint16) * 257)[1].tobytes(), pixels) > 0.99
    )


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
@pytest.mark.parametrize(
    ("orientation", "turn"),
    [
        (2, Turn.FLIP_LEFT_RIGHT),
        (3, Turn.ROTATE_180),
        (4, Turn.FLIP_TOP_BOTTOM),
        (5, Turn.TRANSPOSE),
        (6, Turn.ROTATE_90),
        (7, Turn.TRANSVERSE),
        (8, Turn.ROTATE_270),
    ],
)
def test_exif_orientation(portrait, kind, orientation, turn):
    exif = Image.Exif()
    exif[0x0112] = orientation
    content = saved(Image.open(portrait).transpose(turn), kind, exif=exif.tobytes())
    pixels, clean = Picture(content).pixels(1)[0], cv2.imread(str(portrait))
    assert np.abs(pixels.astype(int) - clean).mean() < 6


@pytest.mark.parametrize("turn", [Turn.ROTATE_90, Turn.ROTATE_180, Turn.ROTATE_270])
def test_a_scan_with_no_orientation(people, group_photo, turn):
    for photo in people.glob("*/a.jpg"):
        assert likeness(Image.open(photo).transpose(turn), photo) > 0.97
    boxes = [
        [face.box for face in analyse(photo, every_face=True).faces]
        for photo in (Image.open(group_photo).transpose(turn), group_photo)
    ]
    assert np.abs(np.subtract(*boxes)).max() < 6


def test_near_far_and_huge(portrait):
    image = Image.open(portrait)
    close = image.crop(analyse(portrait).faces[0].box).resize((900, 1100))
    far = Image.new("RGB", (4000, 3000), "grey")
    far.paste(image.resize((160, 150)), (3100, 400))
    huge = image.resize((7200, 6750))
    for changed, least in ((close, 0.8), (far, 0.8), (huge, 0.95)):
        assert likeness(saved(changed, "JPEG", quality=92), portrait) > least


def test_every_kind_of_photo_argument(portrait):
    for photo in (
        str(portrait),
        portrait.read_bytes(),
        cv2.imread(str(portrait)),
        Image.open(portrait),
        io.BytesIO(portrait.read_bytes()),
    ):
        (one,) = as_photos(photo)
        assert likeness(one, portrait) > 0.999
    with portrait.open("rb") as file, portrait.open(encoding="utf-8") as text:
        assert likeness(file, file) > 0.999
        assert "open for bytes" in analyse(text).reason
    assert analyse(file).code == "unreadable"


def test_no_message_holds_an_encoded_photo(portrait, tmp_path):
    text = base64.b64encode(portrait.read_bytes()).decode()
    for photo in (text, f"data:image/jpeg;base64,{text}"):
        found = analyse(photo)
        assert found.code == "not_a_photo" and "base64" in found.reason and len(found.reason) < 80
        for words in (("verify", portrait), ("enroll", tmp_path / "g"), ("list",)):
            ran = cli(*words, photo)
            assert ran.code == 2 and len(ran.out + ran.err) < 400


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"subsampling": 0}])
@pytest.mark.parametrize("kept", [-1, -2, -300, -2500])
def test_a_jpeg_that_lacks_its_end_but_not_its_face(portrait, options, kept):
    content = saved(Image.open(portrait), "JPEG", quality=95, **options)
    assert likeness(content[:kept], content) > 0.99


def test_a_jpeg_that_lacks_part_of_its_face_is_damaged(portrait):
    low = Image.new("RGB", (320, 700), "white")
    low.paste(Image.open(portrait), (0, 400))
    content = saved(low, "JPEG", quality=95)
    for share in (0.1, 0.3, 0.5):
        assert analyse(content[: int(share * len(content))]).code == "damaged_photo"


@pytest.mark.parametrize(("black", "white"), [(0, 1), (-1, 1), (0, 255), (0, 65535)])
def test_a_float_frame_that_overshoots_white(portrait, black, white):
    clean = cv2.imread(str(portrait))
    clean[:20, :20], clean[5:10, 5:10] = 0, 255
    frame = (clean / 255 * (white - black) + black).astype(np.float32)
    frame, clean = (
        cv2.resize(x, (500, 470), interpolation=cv2.INTER_CUBIC) for x in (frame, clean)
    )
    assert frame.max() > 1.05 * white
    assert np.abs(Picture(frame).pixels(1)[0].astype(int) - clean).max() <= 2


def test_running_out_of_memory_is_not_damage(portrait, monkeypatch):
    def exhausted(*_, **__):
        raise MemoryError

    png = saved(Image.open(portrait), "PNG")
    monkeypatch.setattr("PIL.ImageFile.ImageFile.load", exhausted)
    monkeypatch.setattr("simplejpeg.decode_jpeg", exhausted)
    for photo in (portrait, png):
        assert analyse(photo).code == "out_of_memory"


def test_a_crop_can_be_altered_and_embedded_by_itself(portrait):
    crops = []
    blank = analyse(portrait, alter=lambda crop: crops.append(crop) or np.zeros_like(crop))
    *copies, last = load_engine().embed([*crops * 20, np.zeros_like(crops[0])])
    assert unit(np.stack(copies)) @ unit(analyse(portrait).faces[0].template) == pytest.approx(
        1, abs=1e-3
    )
    assert unit(last) @ unit(blank.faces[0].template) == pytest.approx(1, abs=1e-3)


def test_a_group_is_ambiguous_until_a_face_is_chosen(group_photo, people):
    assert "ambiguous: 6 faces" in analyse(group_photo).reason
    chosen = analyse(group_photo, face=3).faces[0].template
    assert unit(chosen) @ unit(analyse(people / "p2" / "a.jpg").faces[0].template) > 0.9
    assert "shows 6" in analyse(group_photo, face=7).reason


@pytest.mark.parametrize("count", [2, 3])
def test_people_side_by_side_are_ambiguous(people, count):
    faces = [
        cv2.resize(cv2.imread(str(people / f"p{n}" / "a.jpg")), (180, 210)) for n in range(count)
    ]
    assert "ambiguous" in analyse(np.hstack(faces)).reason


@pytest.mark.parametrize(
    ("places", "subject"),
    [
        ({0: (210, 180), 1: (10, 165)}, 0),  # the frame cuts the shoulder of a smaller face
        ({0: (210, 180), 1: (395, 165)}, None),
        ({0: (120, 180), 1: (300, 165)}, None),
        ({0: (210, 165), 1: (10, 190)}, None),
    ],
)
def test_a_centred_subject_beside_one_bystander(people, places, subject):
    scene = Image.new("RGB", (600, 300), "grey")
    for number, (left, width) in places.items():
        face = Image.open(people / f"p{number}" / "a.jpg").resize((width, width * 7 // 6))
        scene.paste(face, (left - 15, 45))
    if subject is None:
        assert analyse(scene).code == "ambiguous"
    else:
        assert likeness(scene, people / f"p{subject}" / "a.jpg") > 0.9


def test_poor_photos_have_their_reason(portrait, tmp_path):
    image = Image.open(portrait)
    reasons = {
        "no face": skimage_photo("coffee.png"),
        "too small": image.resize((56, 52), Image.LANCZOS),
        "too blurred": image.filter(ImageFilter.GaussianBlur(5)),
        "damaged": portrait.read_bytes()[:4000],
        "known format": b"not a photo",
        "cannot be read": tmp_path / "missing.jpg",
        "not a file": tmp_path,
        "not a photo": np.zeros((3, 4, 5)),
    }
    codes = (
        "no_face poor_face poor_face damaged_photo not_a_photo unreadable unreadable not_a_photo"
    )
    for (reason, photo), code in zip(reasons.items(), codes.split(), strict=True):
        found = analyse(photo)
        assert found.code == code and reason in found.reason
    for shape in ((1, 1, 3), (2, 9000, 3), (9000, 2, 3)):
        assert analyse(np.zeros(shape, np.uint8)).reason == "no face found"


@settings(max_examples=150)
@given(st.sampled_from(["JPEG", "PNG", "GIF", "TIFF", "WEBP", "BMP"]), st.data())
def test_damaged_files_decode_or_are_refused(kind, data):
    content = bytearray(saved(skimage_photo("coffee.png").resize((24, 16)), kind))
    for _ in range(3):
        content[data.draw(st.integers(0, min(len(content) - 1, 200)))] = data.draw(
            st.integers(0, 255)
        )
    try:
        pixels = Picture(bytes(content)).overview(160)[0]
    except PhotoError as error:
        assert str(error)
    else:
        assert pixels.dtype == np.uint8 and pixels.shape[2] == 3


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's memory limits")
def test_input_past_the_limits_is_refused_within_little_memory(tmp_path, portrait):
    import resource

    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    for name, side in (("wide.png", 13_200), ("vast.png", 100_000)):
        header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
        (tmp_path / name).write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", b""))
    with (tmp_path / "heavy.jpg").open("wb") as file:
        file.truncate(20 * MAX_FILE_BYTES)
    os.mkfifo(tmp_path / "pipe.jpg")
    for name, size in {"a": (1, 200_000), "b": (800, 40_000), "c": (1, 300_000)}.items():
        Image.new("L", size).save(tmp_path / f"{name}.png")
    ran = process(
        *COMMAND,
        *("embed", tmp_path, portrait, "--out", tmp_path / "out.npy", "--json"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30)),
        timeout=120,
    )
    assert [line["reason"] for line in ran.lines] == [
        "no face found",
        "no face found",
        "the photo is larger than the limit of 250,000 pixels a side",
        "the file is larger than the limit of 512 MiB",
        "not a file",
        "the photo is larger than the limit of 170 megapixels",
        "the photo is larger than the limit of 170 megapixels",
        None,
    ]


def test_too_many_faces_are_refused(group_photo, monkeypatch):
    monkeypatch.setattr("aspecd_fr.faces.scan.MAX_FACES", 5)
    assert "limit of 5 faces" in analyse(group_photo, every_face=True).reason
