"""Write generated slides as Hamamatsu NDPI, MIRAX, DICOM, CZI and BIF, well enough for OpenSlide to know them."""

import math
import re
import struct
import zlib

import cv2
import numpy as np
import simplejpeg
import tifffile

from tests.support.slide_files import jpeg_segments, pad_to_tiles, paved, reduce

_TIFF_TYPES = {"s": 2, "H": 3, "I": 4, "r": 5, "i": 9, "f": 11}


def write_ndpi(path, image, *, mpp=0.25, size=None, downsamples=(1, 4, 16), quality=80, run_px=1024):
    """Write `image`, or a slide of `size` paved with it, and return `path`. The file must stay under 4 GB.

    The sides must be multiples of 8 times the largest downsample. Restart markers are up to `run_px` apart.
    """
    width, height = size or image.shape[1::-1]
    with path.open("wb") as file:
        file.write(b"II*\0" + bytes(8))
        link = 4
        for factor in downsamples:
            level = (width // factor, height // factor)
            offset = file.tell()
            starts = _write_runs(file, reduce(image, factor), level, math.gcd(level[0], run_px), quality)
            per_cm = ("r", round(1e7 / mpp / factor), 1000)
            tags = {
                **{256: ("I", level[0]), 257: ("I", level[1]), 258: ("H", 8, 8, 8), 259: ("H", 7), 262: ("H", 6)},
                **{271: ("s", b"Hamamatsu\0"), 273: ("I", offset), 277: ("H", 3), 278: ("I", level[1])},
                **{279: ("I", file.tell() - offset), 282: per_cm, 283: per_cm, 296: ("H", 3)},
                **{305: ("s", b"NDP.scan\0"), 530: ("H", 1, 1), 65420: ("I", 1), 65421: ("f", 40 / factor)},
                **{65422: ("i", 0), 65423: ("i", 0), 65424: ("i", 0), 65426: ("I", *starts)},
            }
            link = _write_directory(file, tags, link)
    return path


def _write_runs(file, pavement, size, run_px, quality):
    """Write one level as a JPEG, and return where in it each run starts."""
    width, height = min(math.lcm(pavement.shape[1], run_px), size[0]), min(math.lcm(pavement.shape[0], 8), size[1])
    options = {
        cv2.IMWRITE_JPEG_QUALITY: quality,
        cv2.IMWRITE_JPEG_RST_INTERVAL: run_px // 8,
        cv2.IMWRITE_JPEG_SAMPLING_FACTOR: cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444,
    }
    period = paved(pavement, 0, 0, width, height)[..., ::-1]
    segments, scan = jpeg_segments(
        cv2.imencode(".jpg", period, [v for pair in options.items() for v in pair])[1].tobytes()
    )
    runs = re.split(rb"\xff[\xd0-\xd7]", scan[:-2])
    stated = struct.pack(">HH", *(side if side < 65500 else 0 for side in size[::-1]))
    position = file.write(b"\xff\xd8" + b"".join(s[:5] + stated + s[9:] if s[1] == 0xC0 else s for s in segments))
    starts, across, count = [], width // run_px, size[0] // run_px * (size[1] // 8)
    for index in range(count):
        row, column = divmod(index, size[0] // run_px)
        starts.append(position)
        position += file.write(runs[row % (height // 8) * across + column % across])
        position += file.write(bytes([0xFF, 0xD9 if index == count - 1 else 0xD0 + index % 8]))
    return starts


def _write_directory(file, tags, link):
    """Write a TIFF directory with NDPI's 64-bit links, point `link` at it, and return where its own link is."""
    entries = []
    for code, (kind, *values) in tags.items():
        data = values[0] if kind == "s" else struct.pack(f"<{len(values)}{kind.replace('r', 'I')}", *values)
        count = {"s": len(data), "r": 1}.get(kind, len(values))
        if len(data) > 4:
            file.write(bytes(file.tell() % 2))
            position = file.tell()
            file.write(data)
            data = struct.pack("<I", position)
        entries.append(struct.pack("<HHI4s", code, _TIFF_TYPES[kind], count, data))
    file.write(bytes(file.tell() % 2))
    start = file.tell()
    file.write(struct.pack("<H", len(entries)) + b"".join(entries) + bytes(8 + 4 * len(entries)))
    file.seek(link)
    file.write(struct.pack("<Q", start))
    file.seek(0, 2)
    return start + 2 + 12 * len(entries)


def write_mrxs(
    path, image, *, mpp=0.25, size=None, origin=(5000, 9000), levels=5, unscanned=(), positions="plain", quality=80
):
    """Write a MIRAX slide that shows `image`, or `size` paved with it, from `origin` on, and return `path`.

    Photos of 512 px, in four images each, overlap by about 32 px and cover a little more than that area. `unscanned`
    lists the (column, row) of photos to leave out, counted from the first. `positions` is plain or zlib for the two
    ways of recording where the camera was, or None for a regular grid, which moves the bounds to the photo before
    `origin`. Each image is encoded, so this takes about 40 s a gigapixel.
    """
    side, overlap, rng = 256, 32, np.random.default_rng(0)
    advance = 2 * side - overlap
    first = np.array(origin) // advance
    count = np.array(size or image.shape[1::-1]) // advance + 1
    columns, rows = (first + count + 1).tolist()
    corners = np.zeros((rows, columns, 2), np.int32)
    images = {}
    for row, column in np.ndindex(*count[::-1]):
        if (column, row) in unscanned:
            continue
        jitter = rng.integers(0, 8, 2) * [column > 0, row > 0]
        cell = np.add(first, (column, row))
        corner = origin + advance * (cell - first) + jitter if positions else advance * cell
        corners[cell[1], cell[0]] = corner
        for dy, dx in np.ndindex(2, 2):
            x, y = corner - origin + (dx * side, dy * side)
            images[2 * cell[0] + dx, 2 * cell[1] + dy] = (x, y)

    folder = path.with_suffix("")
    folder.mkdir()
    records = [[] for _ in range(levels)]
    with (folder / "Data0000.dat").open("wb") as data:

        def store(level, x, y):
            """Store an image and those under it, and return its pixels, or None if nothing there was scanned."""
            if level == 0:
                pixels = paved(image, *images[x, y], side, side) if (x, y) in images else None
            else:
                half = 1 << (level - 1)
                parts = [store(level - 1, x + dx * half, y + dy * half) for dy, dx in np.ndindex(2, 2)]
                pixels = _pack(parts, side) if any(part is not None for part in parts) else None
            if pixels is not None:
                jpeg = simplejpeg.encode_jpeg(pixels, quality, colorsubsampling="422")
                records[level].append((y * 2 * columns + x, data.tell(), data.write(jpeg), 0))
            return pixels

        step = 1 << (levels - 1)
        for y, x in np.ndindex(-(-2 * rows // step), -(-2 * columns // step)):
            store(levels - 1, x * step, y * step)
        table = b"".join(struct.pack("<Bii", any(corner), *corner) for corner in corners.reshape(-1, 2).tolist())
        extra = (data.tell(), data.write(zlib.compress(table) if positions == "zlib" else table), 0)
    (folder / "Index.dat").write_bytes(_mrxs_index(records, extra))
    (folder / "Slidedat.ini").write_bytes(_slidedat(2 * columns, 2 * rows, levels, side, overlap, mpp, positions))
    path.write_bytes(simplejpeg.encode_jpeg(np.zeros((16, 16, 3), np.uint8)))
    return path


def _pack(parts, side):
    halves = [np.full((side // 2, side // 2, 3), 255, np.uint8) if part is None else reduce(part, 2) for part in parts]
    return np.vstack([np.hstack(halves[:2]), np.hstack(halves[2:])])


def _mrxs_index(records, extra):
    """A table of pointers, each to a chain of pages whose first is empty."""
    head = b"01.02generated"
    words = [len(head) + 8, len(head) + 8 + 4 * len(records)] + [0] * (len(records) + 1)
    for number, rows in enumerate([*records, [(0, 0, *extra)]]):
        link = 2 + number
        for page in [[], *(rows[start : start + 50] for start in range(0, len(rows), 50))]:
            words[link] = len(head) + 4 * len(words)
            link = len(words) + 1
            words += [len(page), 0, *(value for row in page for value in row)]
    return head + struct.pack(f"<{len(words)}i", *words)


def _slidedat(across, down, levels, side, overlap, mpp, positions):
    layer = {"plain": "VIMSLIDE_POSITION_BUFFER", "zlib": "StitchingIntensityLayer", None: "Other"}[positions]
    lines = [
        *("[GENERAL]", "SLIDE_VERSION = 1.9", "SLIDE_ID = generated", "OBJECTIVE_MAGNIFICATION = 20"),
        *(f"IMAGENUMBER_X = {across}", f"IMAGENUMBER_Y = {down}", "CameraImageDivisionsPerSide = 2"),
        *("[DATAFILE]", "FILE_COUNT = 1", "FILE_0 = Data0000.dat"),
        *("[HIERARCHICAL]", "INDEXFILE = Index.dat", "HIER_COUNT = 1", "HIER_0_NAME = Slide zoom level"),
        *(f"HIER_0_COUNT = {levels}", "NONHIER_COUNT = 1", f"NONHIER_0_NAME = {layer}", "NONHIER_0_COUNT = 1"),
        *(f"HIER_0_VAL_{level}_SECTION = LEVEL_{level}" for level in range(levels)),
    ]
    for level in range(levels):
        lines += [f"[LEVEL_{level}]", f"IMAGE_CONCAT_FACTOR = {min(level, 1)}", "IMAGE_FORMAT = JPEG"]
        lines += ["IMAGE_FILL_COLOR_BGR = 16777215", f"DIGITIZER_WIDTH = {side}", f"DIGITIZER_HEIGHT = {side}"]
        for axis in "XY":
            lines += [f"OVERLAP_{axis} = {overlap / 2**level}", f"MICROMETER_PER_PIXEL_{axis} = {mpp * 2**level}"]
    return "\r\n".join(lines).encode("utf-8-sig")


def write_dicom(folder, image, *, mpp=0.25, downsamples=(1, 4), series=1, tile_px=256, padded=False, bits=8):
    """Write `image` as a DICOM slide, a file to a level, named `<series>-<downsample>.dcm`. Returns `folder`.

    `padded` fills each level up to whole tiles with black, and states that size, as Philips does.
    """
    folder.mkdir(exist_ok=True)
    slide_class, baseline_jpeg = "1.2.840.10008.5.1.4.1.1.77.1.6", "1.2.840.10008.1.2.4.50"
    for factor in downsamples:
        level, instance = reduce(image, factor), f"2.25.{series}.{factor}"
        level = pad_to_tiles(level, tile_px) if padded else level
        height, width = level.shape[:2]
        frames = [
            simplejpeg.encode_jpeg(paved(level, x, y, tile_px, tile_px), 90, colorsubsampling="422")
            for y in range(0, height, tile_px)
            for x in range(0, width, tile_px)
        ]
        meta = _element(0x00020002, "UI", slide_class) + _element(0x00020003, "UI", instance)
        meta += _element(0x00020010, "UI", baseline_jpeg)
        spacing = _element(0x00280030, "DS", "\\".join([f"{mpp * factor / 1000:g}"] * 2))
        kind = "ORIGINAL\\PRIMARY\\VOLUME\\NONE" if factor == 1 else "DERIVED\\PRIMARY\\VOLUME\\RESAMPLED"
        elements = [
            *((0x00020000, "UL", len(meta)), meta, (0x00080008, "CS", kind), (0x00080016, "UI", slide_class)),
            *((0x00080018, "UI", instance), (0x0020000E, "UI", f"2.25.{series}"), (0x00209311, "CS", "TILED_FULL")),
            *((0x00280002, "US", 3), (0x00280004, "CS", "YBR_FULL_422"), (0x00280006, "US", 0)),
            *((0x00280008, "IS", str(len(frames))), (0x00280010, "US", tile_px), (0x00280011, "US", tile_px)),
            *((0x00280100, "US", bits), (0x00280101, "US", 8), (0x00280102, "US", 7), (0x00280103, "US", 0)),
            *((0x00480006, "UL", width), (0x00480007, "UL", height)),
            (0x52009229, "SQ", _item(_element(0x00289110, "SQ", _item(spacing)))),
            struct.pack("<HH2sHi", 0x7FE0, 0x0010, b"OB", 0, -1),
            *map(_item, [b"", *frames]),
            struct.pack("<HHI", 0xFFFE, 0xE0DD, 0),
        ]
        body = b"".join(one if isinstance(one, bytes) else _element(*one) for one in elements)
        (folder / f"{series}-{factor}.dcm").write_bytes(bytes(128) + b"DICM" + body)
    return folder


def write_czi(path, image, *, compression=0):
    """Write `image` as a CZI of one block, and return `path`. The pixels stay plain, whatever `compression` says."""
    height, width = image.shape[:2]

    def segment(name, body):
        return struct.pack("<16sqq", name, len(body), len(body)) + body

    sizes = {b"X": width, b"Y": height, b"C": 1, b"S": 1, b"M": 1}
    dimensions = b"".join(struct.pack("<4siifi", axis, 0, size, 0, size) for axis, size in sizes.items())
    block_at, bgr24 = 544, 3
    entry = struct.pack("<2siqii6xi", b"DV", bgr24, block_at, 0, compression, len(sizes)) + dimensions
    head = (struct.pack("<iiq", 0, 0, image.size) + entry).ljust(256, b"\0")
    block = segment(b"ZISRAWSUBBLOCK", head + image[..., ::-1].tobytes())
    directory = segment(b"ZISRAWDIRECTORY", struct.pack("<i124x", 1) + entry)
    xml = (
        f"<ImageDocument><Metadata><Information><Image><SizeX>{width}</SizeX><SizeY>{height}</SizeY>"
        "<SizeS>1</SizeS></Image></Information></Metadata></ImageDocument>"
    ).encode()
    metadata = segment(b"ZISRAWMETADATA", struct.pack("<ii248x", len(xml), 0) + xml)
    attachments = segment(b"ZISRAWATTDIR", bytes(256))
    directory_at, metadata_at, attachments_at = block_at + np.cumsum([len(block), len(directory), len(metadata)])
    header = struct.pack("<ii40xiqqiq", 1, 0, 0, directory_at, metadata_at, 0, attachments_at)
    path.write_bytes(segment(b"ZISRAWFILE", header.ljust(512, b"\0")) + block + directory + metadata + attachments)
    return path


def write_bif(path, image, *, direction):
    """Write 512 × 512 px as a Ventana slide of four tiles, and return `path`. The DP 200 joins them to the LEFT."""
    scan = '<iScan Magnification="40" ScanRes="0.25"/>'
    overlap = 'OverlapX="0" OverlapY="0" Confidence="100"'
    joints = f'<TileJointInfo Direction="{direction}" Tile1="1" Tile2="2" {overlap}/>'
    joints += f'<TileJointInfo Direction="UP" Tile1="2" Tile2="3" {overlap}/>'
    area = 'AOIScanned="1" Width="256" Height="256" NumRows="2" NumCols="2" Pos-X="0" Pos-Y="0"'
    stitching = (
        f"<EncodeInfo><SlideStitchInfo><ImageInfo {area}>{joints}</ImageInfo></SlideStitchInfo>"
        '<AoiOrigin><AOI0 OriginX="0" OriginY="0"/></AoiOrigin></EncodeInfo>'
    )
    with tifffile.TiffWriter(path) as tiff:
        for pixels, text, xml in ((image[:64, :64], "Label Image", scan), (image, "level=0 mag=40", stitching)):
            xmp = (700, "B", len(xml), xml.encode(), True)
            tile = (256, 256) if pixels is image else None
            tiff.write(pixels, tile=tile, description=text, metadata=None, extratags=[xmp])
    return path


def _element(tag, kind, value):
    if kind in ("US", "UL"):
        value = struct.pack("<H" if kind == "US" else "<I", value)
    elif kind != "SQ":
        value = value.encode() + (b"\0" if kind == "UI" else b" ") * (len(value) % 2)
    length = struct.pack("<HI", 0, len(value)) if kind == "SQ" else struct.pack("<H", len(value))
    return struct.pack("<HH", tag >> 16, tag & 0xFFFF) + kind.encode() + length + value


def _item(data):
    data += bytes(len(data) % 2)
    return struct.pack("<HHI", 0xFFFE, 0xE000, len(data)) + data
