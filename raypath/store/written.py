"""Which files of a folder raypath wrote, and whether they are still as it wrote them.

Only such a file may be replaced or removed. Its checksum is recorded before it is written, so wherever a job is killed,
the file matches a recorded checksum: the old one or the new one.
"""

import hashlib
import io
import os
import secrets
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache
from itertools import compress
from pathlib import Path, PurePosixPath

from raypath.errors import UsageError
from raypath.io.files import for_each, is_remote, remove_tree, sampled_bytes, write_atomic
from raypath.words import some

# In place of a checksum: for a file that a worker is about to write, and for all that format 1 recorded.
BY_NAME = ""
ANY_ENDING = "*"  # ends a recorded name that stands for all names that start so
# Only parts of these files are hashed: any change moves bytes all over them, and they are slow to read whole.
_SAMPLED = (".parquet", ".safetensors")
_HASHED_AT_ONCE = 1 << 24
_PARQUET_ENDING = b"PAR1"


class InTheWayError(UsageError):
    """Going on would replace or remove somebody's file."""


def checksum(name: str, content: bytes | Path) -> str:
    """The size and a hash of the file `name`, from the bytes that it is to have or from the file itself."""
    size = len(content) if isinstance(content, bytes) else content.stat().st_size
    with io.BytesIO(content) if isinstance(content, bytes) else content.open("rb") as file:
        if name.endswith(_SAMPLED):
            hashed = hashlib.sha256(sampled_bytes(file, size))
        else:
            hashed = hashlib.sha256()
            while part := file.read(_HASHED_AT_ONCE):
                hashed.update(part)
    return f"{size}:{hashed.hexdigest()[:24]}"


class Written:
    """Names are relative to `folder`. `record` has a line for each: the name, a tab and a checksum."""

    def __init__(self, folder: Path, record: Path) -> None:
        self.folder = folder
        self._record = record
        self._additions = record.with_suffix("")  # a bucket cannot append, so there each addition is a file
        self._listing = cache(lambda parent: {path.name for path in parent.iterdir()})
        self._checksums: dict[str, set[str]] = defaultdict(set)
        for line in self._read_lines():
            name, _, recorded = line.partition("\t")
            # The folder may have come from someone else, so a name is not trusted to stay inside it.
            if name and not name.startswith("/") and ".." not in PurePosixPath(name).parts:
                self._checksums[name].add(recorded)
        self._prefixes = {name.removesuffix(ANY_ENDING) for name in self._checksums if name.endswith(ANY_ENDING)}

    def names(self) -> set[str]:
        return set(self._checksums)

    def lists(self, name: str) -> bool:
        return name in self._checksums or name.startswith(tuple(self._prefixes))

    def write(self, files: Mapping[str, bytes | str]) -> None:
        """Raises InTheWayError."""
        contents = {name: text.encode() if isinstance(text, str) else text for name, text in files.items()}
        checksums = {name: checksum(name, content) for name, content in contents.items()}
        self.require_unchanged(contents)
        self.announce(checksums)
        for_each(self.folder, lambda name: write_atomic(self.folder / name, contents[name]), contents)
        self.confirm(checksums)

    def remove(self, names: Iterable[str]) -> None:
        """Raises InTheWayError."""
        names = list(names)
        self.require_unchanged(names)
        files = [self.folder / name for name in names if not name.endswith(ANY_ENDING)]
        patterns = [name for name in names if name.endswith(ANY_ENDING)]
        for pattern in patterns:
            matching = self.folder.glob(pattern)
            files += [path for path in matching if str(path.relative_to(self.folder)) not in self._checksums]
            self._prefixes.discard(pattern.removesuffix(ANY_ENDING))
        for_each(self.folder, lambda path: path.unlink(missing_ok=True), files)
        for name in names:
            self._checksums.pop(name, None)

    def announce(self, checksums: Mapping[str, str]) -> None:
        """Record the checksums of files that are about to be written. Their old checksums stay valid."""
        lines = "".join(f"{name}\t{recorded}\n" for name, recorded in checksums.items())
        if is_remote(self.folder) and lines:
            write_atomic(self._additions / f"{secrets.token_hex(8)}.txt", lines)
        elif lines:
            with self._record.open("a", encoding="utf-8") as file:
                file.write(lines)
        for name, recorded in checksums.items():
            self._checksums[name].add(recorded)
            if name.endswith(ANY_ENDING):
                self._prefixes.add(name.removesuffix(ANY_ENDING))

    def confirm(self, checksums: Mapping[str, str]) -> None:
        """Forget the old checksums of files that are now in place. The next `save` records that."""
        self._checksums.update({name: {recorded} for name, recorded in checksums.items()})

    def unconfirmed(self, names: Iterable[str]) -> list[str]:
        """Those of `names` that are known by name only, or not at all."""
        return [name for name in names if BY_NAME in self._checksums.get(name, {BY_NAME})]

    def save(self) -> None:
        """Write the record anew, without what has been replaced or removed."""
        lines = []
        for name, known in self._checksums.items():
            lines += [f"{name}\t{recorded}\n" for recorded in sorted(known)]
        write_atomic(self._record, "".join(lines))
        remove_tree(self._additions)

    def require_unchanged(self, names: Iterable[str]) -> None:
        """Raises InTheWayError unless each of these files is absent, or is as raypath wrote it."""
        names = sorted(name for name in names if not name.endswith(ANY_ENDING))
        changed = list(compress(names, for_each(self.folder, self.is_changed, names)))
        if not changed:
            return
        paths = some(self.folder / name for name in changed)
        if len(changed) == 1:
            cause = "it was edited after raypath wrote it" if self.lists(changed[0]) else "raypath did not write it"
            raise InTheWayError(f"{paths} is in the way, and {cause}. Move or rename it, and try again.")
        raise InTheWayError(
            f"{len(changed):,} files are in the way, which raypath did not write or which were edited since: {paths}. "
            "Move them, and try again."
        )

    def is_changed(self, name: str) -> bool:
        """Whether something stands under this name that raypath did not put there."""
        path = self.folder / name
        if not self.lists(name):
            if is_remote(path):  # one listing answers for all new files of a bucket's folder
                return path.name in self._listing(path.parent)
            return os.path.lexists(path)
        known = self._checksums.get(name, {BY_NAME})
        try:
            if not is_remote(path) and path.is_symlink():
                return True
            if BY_NAME in known:
                return not is_remote(path) and path.is_dir()
            return checksum(name, path) not in known and not _is_remnant(path, known)
        except FileNotFoundError:
            return False
        except OSError:  # a folder, or a file that cannot be read
            return True

    def _read_lines(self) -> list[str]:
        records = list(self._additions.glob("*.txt"))
        if self._record.exists():
            records.append(self._record)
        texts = for_each(self.folder, lambda path: path.read_text(encoding="utf-8"), records)
        return "\n".join(texts).split("\n")


def _is_remnant(path: Path, checksums: set[str]) -> bool:
    """A power cut can leave a file empty, and a broken copy a shard without its end. Neither holds anyone's work."""
    size = path.stat().st_size
    if not size:
        return True
    if path.suffix != ".parquet":
        return False
    recorded_sizes = (int(recorded.partition(":")[0]) for recorded in checksums)
    if any(size >= recorded_size for recorded_size in recorded_sizes):
        return False
    with path.open("rb") as file:
        file.seek(max(0, size - len(_PARQUET_ENDING)))
        return file.read() != _PARQUET_ENDING
