"""Annotation files as each viewer writes them, and damaged copies of them."""

import json
import re
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

from raypath.annotations.read import read_annotations
from raypath.errors import SlideError
from raypath.slides.pyramid import Level, Pyramid
from raypath.slides.reader import Slide, open_slide
from tests.support.slide_files import texture
from tests.support.vendor_files import write_ndpi


def blank_slide(width=200, height=100, bounds=None, mpp=1000.0):
    """A slide without pixels. At the default resolution a pixel is 1 mm²."""
    return Slide(Path("s.svs"), Pyramid("test", [Level((width, height), (1, 1))], None, bounds), (mpp, mpp))


def box(left, top, right, bottom):
    return [(left, top), (right, top), (right, bottom), (left, bottom)]


def asap(*shapes, groups=()):
    """Shapes are (group, type, points), and groups (name, parent)."""
    body = ""
    for group, kind, points in shapes:
        inner = "".join(f'<Coordinate Order="{i}" X="{x}" Y="{y}"/>\n' for i, (x, y) in enumerate(points))
        body += f'<Annotation Name="Annotation 0" Type="{kind}" PartOfGroup="{group}">'
        body += f"<Coordinates>{inner}</Coordinates></Annotation>\n"
    listed = "".join(f'<Group Name="{name}" PartOfGroup="{parent}"/>' for name, parent in groups)
    body = f"<Annotations>{body}</Annotations><AnnotationGroups>{listed}</AnnotationGroups>"
    return f'<?xml version="1.0"?>\n<ASAP_Annotations>{body}</ASAP_Annotations>'


def aperio(layers, results=()):
    """Each layer's name leads to its regions, which are (type, negative, points). `results` are algorithms'."""
    body = ""
    for name, regions in layers.items():
        body += f'<Annotation Name="{name}" Type="{3 if name in results else 4}"><Regions>'
        for kind, negative, points in regions:
            inner = "".join(f'<Vertex X="{x}" Y="{y}"/>' for x, y in points)
            body += f'<Region Type="{kind}" NegativeROA="{negative}"><Vertices>{inner}</Vertices></Region>\n'
        body += "</Regions></Annotation>"
    return f"<Annotations>{body}</Annotations>"


def halo(layers, end_caps=0):
    """As `aperio`, but the types are words."""
    body = ""
    for name, regions in layers.items():
        body += f'<Annotation LineColor="255" Name="{name}" Visible="True"><Regions>'
        for kind, negative, points in regions:
            inner = "".join(f'<V X="{x}" Y="{y}" />' for x, y in points)
            body += f'<Region Type="{kind}" HasEndcaps="{end_caps}" NegativeROA="{negative}">'
            body += f"<Vertices>{inner}</Vertices><Comments /></Region>\n"
        body += "</Regions></Annotation>"
    return f"<Annotations>{body}</Annotations>"


def ndpa(title, points_nm, closed=1):
    inner = "".join(f"<point><x>{x}</x><y>{y}</y></point>" for x, y in points_nm)
    shape = f'<annotation type="freehand"><closed>{closed}</closed><pointlist>{inner}</pointlist></annotation>'
    return f"<annotations><ndpviewstate><title>{title}</title>{shape}</ndpviewstate></annotations>"


def feature(name, coordinates, kind="Polygon", **properties):
    properties = {"classification": {"name": name}, **properties} if name else properties
    return {"type": "Feature", "geometry": {"type": kind, "coordinates": coordinates}, "properties": properties}


def on_plane(shape, **plane):
    return shape | {"geometry": shape["geometry"] | {"plane": {"c": -1, "z": 0, "t": 0} | plane}}


def geojson(*features):
    return json.dumps({"type": "FeatureCollection", "features": features}, ensure_ascii=False)


def read_text(folder, text, slide=None, encoding="utf-8", **options):
    path = folder / ("s.xml" if text.startswith("<") else "s.geojson")
    path.write_bytes(text.encode(encoding))
    return read_annotations(path, slide or blank_slide(), **options)


def whole(annotations, width=200, height=100):
    return annotations.rasterize(0, 0, width, height, (1, 1))


def fuzz(folder, seed):
    """Read damaged files without end, yielding whether each was accepted. Only SlideError may be raised."""
    rng = np.random.default_rng(seed)
    ring, hole = box(10, 10, 90, 90), box(20, 20, 30, 30)
    texts = [
        asap(("a", "Spline", ring), ("b", "Rectangle", hole), ("a", "Polygon", ring + hole), groups=[("a", "b")]),
        aperio({"a": [(0, 0, ring), (1, 1, hole), (2, 0, ring[::2])], "": [(0, 0, hole)]}),
        halo({"a": [("Polygon", 0, ring), ("Ellipse", 1, hole[::2]), ("Pin", 0, hole[:1])]}),
        geojson(feature("a", [hole], objectType="tile"), on_plane(feature("Region*", [ring]), z=1)),
        geojson(*(feature("ab"[step % 2], [box(step, 10, 90, 20 + step)]) for step in range(60))),
        ndpa("a", box(-9000, -9000, 9000, 9000)),
        geojson(feature("a", [ring, hole], measurements={"m": 1}), feature("b", [[hole]], "MultiPolygon")),
    ]
    values = rng.integers(0, 3, (32, 32), np.uint8)
    Image.fromarray(values).save(folder / "m.png")
    tifffile.imwrite(folder / "m.tif", values, tile=(16, 16), compression="zlib")
    samples = [(".xml", text.encode()) for text in texts]
    samples += [(suffix, (folder / f"m{suffix}").read_bytes()) for suffix in (".png", ".tif")]
    words = [b"", b"null", b"[]", b"{}", b"NaN", b"1e999", b"-1", b"0", b"10", b"1e-320", b"9" * 400, b'"a"', b"true"]
    with open_slide(write_ndpi(folder / "s.ndpi", texture(128, 128), downsamples=(1,))) as slide:
        while True:
            suffix, data = samples[rng.integers(len(samples))]
            for _ in range(rng.integers(1, 4)):
                spans = [m.span() for m in re.finditer(rb'-?\d+|\[[^][]*\]|\{[^{}]*\}|"[A-Za-z]*"|<[^<>]*/>', data)]
                start = rng.integers(len(data) + 1)
                end, word = start + 1, rng.bytes(1)
                if suffix == ".xml" and spans and rng.random() < 0.85:
                    (start, end), other = (spans[index] for index in rng.integers(len(spans), size=2))
                    word = words[rng.integers(len(words))] if rng.random() < 0.7 else data[slice(*other)]
                data = data[:start] + word + data[end:]
            path = folder / f"fuzzed{suffix}"
            path.write_bytes(data)
            try:
                with read_annotations(path, slide) as found:
                    assert whole(found, 128, 128).shape == (128, 128)
                    assert all(region.geometry.is_valid for region in found.regions())
                    assert sum(found.areas_mm2().values()) <= 128 * 128 * 0.25**2 / 1e6 * 1.1
                yield True
            except SlideError:
                yield False
