"""Files in one zip archive. It states no times, so the same files always give the same bytes."""

import io
import zipfile
from collections.abc import Mapping


def to_zip(files: Mapping[str, bytes | str]) -> bytes:
    stored = io.BytesIO()
    with zipfile.ZipFile(stored, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return stored.getvalue()
