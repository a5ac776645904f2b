"""Tell a feed's files by their content, and read each in its own way."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from cdckit.model.jit import Ints
from cdckit.sources.changefeed import cloud, shell
from cdckit.sources.feeds.framing import Framer, Listener, parse_checked
from cdckit.sources.feeds.messages import Finding
from cdckit.sources.feeds.readings import Librarian
from cdckit.sources.feeds.records import Channel, Labels, Records
from cdckit.sources.feeds.routing import decode
from cdckit.sources.files import InputFile
from cdckit.sources.options import Options

Job = Callable[[], list[Finding]]

_PARQUET, _AVRO = b"PAR1", b"Obj\x01"
_JSON = re.compile(rb"(?:^|\t|\A\xef\xbb\xbf)[ ]*(?:[{\[]|null\s*$)|\A\s*\Z", re.MULTILINE)
_FEED_MEMBER = re.compile(
    rb'"(?:after|before|payload|resolved|schema|source|ts_ms|event_count|__\w+|value)\\?"\s*:|\A[^\n]*\t[{\[]'
)
_FEED_SUFFIX = re.compile(r"\.(?:ndjson|jsonl)(?:\.gz|\.zstd?)?$")


def is_feed(file: InputFile, options: Options) -> bool:
    """Any JSON that the user names is taken for a feed. A folder's other JSON files are passed over."""
    if cloud.is_from_sink(file.path.name) or file.head.startswith(_AVRO) or shell.delimiter_of(file.head):
        return True
    if file.head.startswith(_PARQUET) or file.path.suffix == ".sql":
        return file.named and file.path.suffix != ".sql"
    meant = file.named or options.format or options.table or _FEED_MEMBER.search(file.head)
    return bool(_FEED_SUFFIX.search(file.path.name) or (meant and b"\0" not in file.head and _JSON.search(file.head)))


def jobs(files: Iterable[InputFile], librarian: Librarian, options: Options, listener: Listener) -> Iterator[Job]:
    """Blocks of input in order, each as the work that decodes it."""
    framer = Framer(listener)

    def decoding(records: Callable[[], Records]) -> Job:
        return lambda: decode(records(), options)

    def framed(block: Records) -> list[Finding]:
        found = decode(block, options)
        framer.groups = len(found)
        return found

    for file in files:
        if resolved := cloud.resolved_in(file.path.name):
            librarian.pass_over(file)
            yield partial(list, [resolved])
            continue
        topic = cloud.topic_in(file.path.name)
        channel = Channel(topic, changefeed=True) if topic else Channel(file=file.path.name)
        if file.head.startswith((_PARQUET, _AVRO)):
            reading = librarian.open(file, text=False)
            for texts in _as_json(file):
                arrivals = reading.arrivals(np.arange(reading.offset, reading.offset + len(texts)))
                reading.offset += len(texts)
                yield decoding(partial(_records_of, texts, arrivals, channel))
            listener.advance(file.size)
        elif delimiter := shell.delimiter_of(file.head):
            yield from map(decoding, shell.read(file, librarian.open(file), delimiter, listener))
        else:
            reading = librarian.open(file)
            blocks = framer.read(file, reading, channel._replace(resumed=reading.offset > 0))
            yield from (partial(framed, block) for block in blocks)
    yield from (partial(framed, block) for block in framer.flush())


def _as_json(file: InputFile) -> Iterator[pa.Array]:
    if file.head.startswith(_PARQUET):
        from cdckit.sources.changefeed.parquet import messages
    else:
        from cdckit.sources.debezium.avro import messages
    return messages(file)


def _records_of(texts: pa.Array, arrivals: Ints, channel: Channel) -> Records:
    values = parse_checked(texts, arrivals)
    return Records(values, values.where(~values.sent), Labels(np.zeros(len(values), np.int64), [channel]))
