"""Write generated slides as Aperio, generic and OME TIFF. Other vendors' formats are in `vendor_files`."""

import struct
from functools import cache

import cv2
import imagecodecs
import numpy as np
import simplejpeg
import tifffile

COMPRESSIONS = {"jpeg-rgb": 7, "jpeg": 7, "jpeg2000": 33005, "jpeg2000-444": 33003, "jpeg2000-422": 33003, "deflate": 8}
LABEL_COLOUR = (0, 255, 0)


def texture(width, height, seed=0, grain_px=6):
    """Pink and purple blotches at several scales, in which a shift of a fraction of a pixel shows."""
    rng = np.random.default_rng(seed)
    field = np.zeros((height, width), np.float32)
    for size_px in (grain_px, 4 * grain_px, 16 * grain_px):
        knots = rng.standard_normal((height // size_px + 2, width // size_px + 2), np.float32)
        field += cv2.resize(knots, (width, height), interpolation=cv2.INTER_CUBIC)
    shades = np.linspace((95, 50, 140), (245, 195, 220), 256).astype(np.uint8)
    return cv2.applyColorMap(np.clip(128 + 40 * field, 0, 255).astype(np.uint8), shades[:, None])


def reduce(image, factor):
    """Block means, dropping what is left over at the right and the bottom, as scanners do."""
    height, width = image.shape[0] // factor, image.shape[1] // factor
    return cv2.resize(image[: height * factor, : width * factor], (width, height), interpolation=cv2.INTER_AREA)


def pad_to_tiles(image, tile_px):
    """Black at the right and the bottom, up to whole tiles."""
    return np.pad(image, [(0, -image.shape[0] % tile_px), (0, -image.shape[1] % tile_px), (0, 0)])


def paved(image, x, y, width, height):
    """A window of the plane paved with `image`."""
    rows, columns = np.arange(y, y + height) % image.shape[0], np.arange(x, x + width) % image.shape[1]
    return image[rows[:, None], columns]


def jpeg_segments(data):
    """A JPEG's marker segments up to and with the start of scan, and the bytes after them."""
    segments, position = [], 2
    while not segments or segments[-1][1] != 0xDA:
        end = position + 2 + int.from_bytes(data[position + 2 : position + 4], "big")
        segments.append(bytes(data[position:end]))
        position = end
    return segments, bytes(data[position:])


def _aperio_jpeg(tile, quality):
    """Shared tables, and a tile in RGB with nothing that says so."""
    segments, scan = jpeg_segments(imagecodecs.jpeg8_encode(tile, quality, colorspace="rgb", outcolorspace="rgb"))
    tables = b"".join(segment for segment in segments if segment[1] in (0xDB, 0xC4))
    frame, start = (bytearray(segment) for segment in segments if segment[1] in (0xC0, 0xDA))
    frame[10::3] = start[5:11:2] = b"\0\1\2"
    return b"\xff\xd8" + tables + b"\xff\xd9", b"\xff\xd8" + bytes(frame + start) + scan


def _subsampled_jpeg2000(ycbcr):
    """A codestream with colour at half width, as Aperio's. The encoder cannot subsample, so splice three grey ones."""
    planes = (ycbcr[..., 0], ycbcr[:, ::2, 1], ycbcr[:, ::2, 2])
    streams = [imagecodecs.jpeg2k_encode(plane.copy(), codecformat="j2k", resolutions=3) for plane in planes]
    packets = b"".join(stream[stream.index(b"\xff\x93") + 2 : -2] for stream in streams)
    coding = bytearray(streams[0][45 : streams[0].index(b"\xff\x90")])
    coding[5] = 4  # packets come component by component
    size = b"\xff\x4f\xff\x51\0\x2f" + streams[0][6:40] + bytes([0, 3, 7, 1, 1, 7, 2, 1, 7, 2, 1])
    tile_part = struct.pack(">HHHIBBH", 0xFF90, 10, 0, 14 + len(packets), 0, 1, 0xFF93)
    return size + bytes(coding) + tile_part + packets + b"\xff\xd9"


def _encode(tile, codec, quality):
    if codec == "jpeg-rgb":
        return _aperio_jpeg(tile, quality)[1]
    if codec == "jpeg":
        return simplejpeg.encode_jpeg(tile, quality, colorsubsampling="420")
    if codec == "deflate":
        return imagecodecs.zlib_encode(tile, 1)
    if codec != "jpeg2000":
        tile = np.ascontiguousarray(cv2.cvtColor(tile, cv2.COLOR_RGB2YCrCb)[..., [0, 2, 1]])
    if codec == "jpeg2000-422":
        return _subsampled_jpeg2000(tile)
    psnr = 20 + quality // 4
    return imagecodecs.jpeg2k_encode(tile, psnr, codecformat="j2k", reversible=False, mct=codec == "jpeg2000")


def _tiles(image, size, factor, tile_px, islands, glass, encode):
    """The encoded tiles of one level. Each distinct tile is encoded once."""
    pavement = reduce(image, factor)
    edges = [[value // factor for value in (x, y, x + width, y + height)] for x, y, width, height in islands]

    @cache
    def encoded(x, y, parts):
        tile, tissue = np.full((tile_px, tile_px, 3), glass or 255, np.uint8), paved(pavement, x, y, tile_px, tile_px)
        for left, top, right, bottom in parts:
            tile[top:bottom, left:right] = tissue[top:bottom, left:right]
        return encode(tile)

    for y in range(0, size[1], tile_px):
        for x in range(0, size[0], tile_px):
            parts = tuple(
                (max(left - x, 0), max(top - y, 0), min(right - x, tile_px), min(bottom - y, tile_px))
                for left, top, right, bottom in edges
                if left < x + tile_px and right > x and top < y + tile_px and bottom > y
            )
            if parts:
                yield encoded(x % pavement.shape[1], y % pavement.shape[0], parts)
            else:
                yield encoded(0, 0, ()) if glass else b""


def write_slide(
    path,
    image,
    *,
    mpp=0.25,
    size=None,
    downsamples=(1, 4, 16),
    codec="jpeg-rgb",
    flavour="aperio",
    tile_px=256,
    quality=80,
    islands=None,
    glass=None,
    magnification=40,
    unit="CENTIMETER",
):
    """Write `image` as a tiled pyramid, `flavour` being aperio, generic or ome, and return `path`.

    With `size` (width, height) the slide is paved with the image; that is quick at any size if the image's sides are
    multiples of `tile_px` and of the downsamples. With `islands`, a list of (x, y, width, height), the rest of the
    slide has the colour `glass`, or its tiles are left out. `mpp` may be None or, except for Aperio, a pair.
    An Aperio slide also gets a thumbnail, a label and a macro image, all of `LABEL_COLOUR`.
    """
    width, height = size or image.shape[1::-1]
    islands = [(0, 0, 2 * width + 4096, 2 * height + 4096)] if islands is None else islands
    mpp_xy = np.broadcast_to(mpp or 1.0, 2).tolist()
    options = {"compression": COMPRESSIONS[codec], "photometric": "rgb", "metadata": None, "software": False}
    if codec == "jpeg-rgb":
        tables = _aperio_jpeg(np.zeros((8, 8, 3), np.uint8), quality)[0]
        options |= {"jpegtables": tables, "compressionargs": {"outcolorspace": "rgb"}, "subsampling": (1, 1)}
    with tifffile.TiffWriter(path, bigtiff=width * height > 2e9, ome=flavour == "ome") as tiff:
        for factor in downsamples:
            level = (width // factor, height // factor)
            extra = {"subfiletype": int(factor > 1)}
            if flavour == "aperio":
                text = (
                    f"Aperio Image Library v12.0.0\r\n{width}x{height} ({tile_px}x{tile_px})|AppMag = {magnification}"
                )
                extra = {"description": text + (f"|MPP = {mpp}" if mpp else "")}
            elif flavour == "ome" and factor == 1:
                sizes = {"PhysicalSizeX": mpp_xy[0], "PhysicalSizeY": mpp_xy[1]} if mpp else {}
                extra = {"subifds": len(downsamples) - 1, "metadata": {"axes": "YXS", **sizes}}
            elif flavour == "generic" and mpp:
                unit_um = {"CENTIMETER": 10_000, "INCH": 25_400}[unit]
                extra |= {"resolution": [unit_um / value / factor for value in mpp_xy], "resolutionunit": unit}
            tiles = _tiles(image, level, factor, tile_px, islands, glass, lambda tile: _encode(tile, codec, quality))
            tiff.write(tiles, shape=(*level[::-1], 3), dtype="uint8", tile=(tile_px, tile_px), **options | extra)
            if flavour == "aperio" and factor == 1:
                _write_associated(tiff, "thumbnail", 0)
        if flavour == "aperio":
            _write_associated(tiff, "label", 1)
            _write_associated(tiff, "macro", 9)
    return path


def _write_associated(tiff, name, subfiletype):
    picture = np.full((48, 64, 3), LABEL_COLOUR, np.uint8)
    text = f"Aperio Image Library v12.0.0\n{name} 64x48"
    tiff.write(picture, photometric="rgb", description=text, subfiletype=subfiletype, metadata=None)


def corrupt_tile(path, index, page=0):
    """Overwrite one tile of a TIFF with noise."""
    with tifffile.TiffFile(path) as tiff:
        offset, count = tiff.pages[page].dataoffsets[index], tiff.pages[page].databytecounts[index]
    overwrite(path, offset, count)


def set_tile_bytes(path, index, share, page=0):
    """State that one tile or strip of a TIFF has only a `share` of its bytes."""
    with tifffile.TiffFile(path, mode="r+") as tiff:
        stored = tiff.pages[page]
        counts = list(stored.databytecounts)
        counts[index] = int(counts[index] * share)
        stored.tags["TileByteCounts" if stored.is_tiled else "StripByteCounts"].overwrite(counts)


def write_scenes(path, images, **options):
    """An OME-TIFF of several images, each given as (name, pixels, µm/px or None). Returns `path`."""
    with tifffile.TiffWriter(path, ome=True) as tiff:
        for name, pixels, mpp in images:
            sizes = {"PhysicalSizeX": mpp, "PhysicalSizeY": mpp} if mpp else {}
            tiff.write(pixels, metadata={"Name": name, **sizes}, **options)
    return path


def overwrite(path, offset, count):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(np.random.default_rng(0).bytes(count))
