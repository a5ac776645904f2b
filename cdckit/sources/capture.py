"""Recognise the files that a user gives, and hand them to their reader."""

import time
from collections.abc import Iterable

from cdckit.model.errors import BadInput
from cdckit.model.summary import Summary
from cdckit.sources.binlog import capture as binlog
from cdckit.sources.binlog.logs import is_binlog
from cdckit.sources.files import Location, find_files
from cdckit.sources.options import Options
from cdckit.sources.progress import progress
from cdckit.store.catalog import Catalog
from cdckit.store.writer import Writer

_SIDE_FILES = (".index", ".idx", ".state")  # the server keeps these beside its logs


def capture(catalog: Catalog, source: Location | Iterable[Location], options: Options) -> Summary:
    started, found = time.perf_counter(), find_files(source)
    files = [file for file in found if (file.named and file.path.suffix not in _SIDE_FILES) or is_binlog(file)]
    if not files:
        place = found[0].path.parent if len(found) > 1 else found[0].path if found else None
        raise BadInput("no binlog was found. Give the binary log files, or their folder.", place)
    summary = Summary(len(files), sum(file.size for file in files))
    with Writer(catalog) as writer, progress(summary.size) as advance:
        binlog.capture(writer, files, options, summary, advance)
    summary.seconds = time.perf_counter() - started
    return summary
