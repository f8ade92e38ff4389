"""Damages local files in the ways that disks, copies and people do, and reads Sinter's findings."""

from collections.abc import Callable
from pathlib import Path

import pyarrow.parquet as pq

from harness.sinter import Report, Sinter


def overwrite(path: Path, content: bytes) -> None:
    """Also removes Hadoop's checksum, which an object store would not have."""
    path.write_bytes(content)
    path.with_name(f".{path.name}.crc").unlink(missing_ok=True)


def cut(path: Path) -> None:
    overwrite(path, path.read_bytes()[: path.stat().st_size // 2])


def zero(path: Path) -> None:
    overwrite(path, bytes(path.stat().st_size))


def zero_row_group(path: Path, index: int = 0) -> None:
    """Overwrites the first column of one row group, and leaves the footer whole."""
    chunk, content = pq.read_metadata(path).row_group(index).column(0), bytearray(path.read_bytes())
    start = chunk.dictionary_page_offset or chunk.data_page_offset
    content[start : start + chunk.total_compressed_size] = bytes(chunk.total_compressed_size)
    overwrite(path, bytes(content))


def swap(one: Path, other: Path) -> None:
    contents = one.read_bytes(), other.read_bytes()
    overwrite(one, contents[1])
    overwrite(other, contents[0])


# Each kind of damage to one file, with the name that a deep check gives it.
KINDS: dict[str, tuple[Callable[[Path], None], str]] = {
    "missing": (Path.unlink, "missing"),
    "cut": (cut, "unreadable"),
    "zeroed": (zero, "unreadable"),
}


def by_name(report: Report, key: str = "damage") -> dict[str, object]:
    return {finding["path"].rpartition("/")[2]: finding[key] for finding in report["findings"]}


def stamps(folder: Path) -> dict[Path, tuple[int, int]]:
    return {p: (p.stat().st_size, p.stat().st_mtime_ns) for p in folder.rglob("*") if p.is_file()}


def find(sinter: Sinter, folder: Path, *flags: object) -> Report:
    """Runs a deep check, which must find damage, name a remedy for it, and change nothing."""
    before = stamps(folder)
    report = sinter.run("verify", folder, "--deep", "--json", *flags).report(1)
    assert report["verdict"] == "damaged"
    assert all(finding["remedy"] for finding in report["findings"])
    assert stamps(folder) == before
    return report


def repair(sinter: Sinter, folder: Path, *flags: object) -> Report:
    """Runs a repair, which must mend everything in one commit, as its dry run says."""
    before = stamps(folder)
    planned = sinter.run("repair", folder, "--json", "--dry-run", *flags).report(1)
    assert (planned["outcome"], stamps(folder)) == ("dry-run", before)
    report = sinter.run("repair", folder, "--json", *flags).report()
    assert (report["outcome"], len(report["commits"])) == ("committed", 1)
    assert by_name(report, "mend") == by_name(planned, "mend")
    sinter.check_sound(folder)
    return report


def check_unrepairable(sinter: Sinter, folder: Path, *flags: object) -> Report:
    before = stamps(folder)
    report = sinter.run("repair", folder, "--json", *flags).report(1)
    assert (report["mended_files"], stamps(folder)) == (0, before)
    return report
