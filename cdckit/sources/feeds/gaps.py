"""Doubts from what a live source could not give: Kafka records that are lost or unread, and times when no feed ran."""

from collections.abc import Iterator, Sequence

from cdckit.model.timeline import seq_of
from cdckit.sources.feeds import messages as ms
from cdckit.sources.feeds.facts import Facts
from cdckit.sources.feeds.versions import Chapter

Reason = tuple[int, int, str, str]  # start, end, cause and remedy

_REMEDIES = {
    ms.CHANGEFEED: "Capture a new feed with an initial scan into a new store.",
    ms.DEBEZIUM: "Have the connector take a new snapshot, and capture that.",
}


def gaps_of(facts: Facts, chapters: Sequence[Chapter]) -> Iterator[Reason]:
    """The chapters are those of one generation."""
    stage, start, end = chapters[0].stage, chapters[0].version.start, chapters[-1].version.end
    tables = [facts.table(name) for name in dict.fromkeys(chapter.table for chapter in chapters)]
    for gap in (gap for table in tables for gap in table.gaps.values()):
        yield max(start, gap.start), min(end, gap.end), gap.cause, gap.remedy
    if not facts.backlog and not facts.holes:
        return
    topics = {topic for table in tables for topic, _, _ in table.streams}
    scan = tables[0].snapshots.get(stage.commit if stage.snapshot is None else stage.snapshot)

    def bears(topic: str | None) -> bool:
        return topic in topics or facts.feed.identity == f"Debezium {topic}"

    if unread := [facts.read_through(channel) for channel in facts.backlog if bears(channel.topic)]:
        remedy = "Let the capture catch up, with that topic in its URL."
        yield max(start, seq_of(min(unread))), end, "its topic is not yet read to the end", remedy
    for hole in facts.holes:
        loss = hole.loss
        # A snapshot that began among the lost records lacks rows.
        follows = hole.before is not None and stage.commit > hole.before
        if bears(loss.topic) and not (follows or (scan and (scan.ts or 0) > loss.noticed)):
            yield max(start, seq_of(hole.after)), end, loss.cause, _REMEDIES[facts.feed.kind]
