"""What a `kafka://` URL says: the topics, librdkafka's settings, and the schema registry's."""

import re
from dataclasses import dataclass, field
from fnmatch import translate
from pathlib import Path

from cdckit.model.errors import BadInput, BadQuery
from cdckit.sources.live.address import Address

_REGISTRY = "schema.registry."
_DEFAULTS = {"client.id": "cdckit", "group.id": "cdckit", "fetch.wait.max.ms": "100", "fetch.queue.backoff.ms": "10"}
_OURS = {
    "enable.auto.commit": "false",
    "enable.auto.offset.store": "false",
    "auto.offset.reset": "error",
    "enable.partition.eof": "true",
    "allow.auto.create.topics": "false",
}
_RECORD = re.compile(r"([\w.-]+):(\d+):(\d+)")


@dataclass(frozen=True, repr=False)
class Settings:
    names: list[str]
    patterns: list[re.Pattern[str]]
    consumer: dict[str, str]
    registry: dict[str, str]
    skipped: set[tuple[str, int, int]] = field(default_factory=set)  # topic, partition and offset

    @classmethod
    def of(cls, address: Address) -> "Settings":
        given = dict(address.parameters)
        given = (_properties(Path(given.pop("config")).expanduser()) if "config" in given else {}) | given
        skipped = [_RECORD.fullmatch(each) for each in given.pop("skip", "").split(",") if each]
        if not all(skipped):
            raise BadQuery(
                "skip names records to leave out. Write each as topic:partition:offset, with commas between."
            )
        registry = {
            name.removeprefix(_REGISTRY): given.pop(name)
            for name in list(given)
            if name.startswith((_REGISTRY, "basic.auth."))
        }
        consumer = dict(_DEFAULTS)
        if address.user:
            consumer |= {"security.protocol": "SASL_SSL", "sasl.mechanism": "PLAIN", "sasl.username": address.user}
        if address.password:
            consumer["sasl.password"] = address.password
        if "sasl.mechanisms" in given:
            given["sasl.mechanism"] = given.pop("sasl.mechanisms")
        consumer |= given | _OURS | ({"bootstrap.servers": address.hosts} if address.hosts else {})
        if "bootstrap.servers" not in consumer or not address.path:
            raise BadQuery("Give a broker and its topics, as kafka://host:9092/topic or kafka://host:9092/prefix.*")
        records = {(each[1], int(each[2]), int(each[3])) for each in skipped if each}
        return cls(*_topics(address.path), consumer, registry, records)

    def takes(self, topic: str) -> bool:
        """A pattern passes over the topics of Kafka's own and of the registry, which begin with an underscore."""
        internal = topic.startswith("_") and not topic.startswith("__debezium-heartbeat")
        return topic in self.names or (not internal and any(pattern.fullmatch(topic) for pattern in self.patterns))


def _topics(path: str) -> tuple[list[str], list[re.Pattern[str]]]:
    if path.startswith("^"):
        try:
            return [], [re.compile(path)]
        except re.error as error:
            raise BadQuery(f"{path} is not a regular expression: {error}. Correct it, or use a glob.") from None
    parts = [part for part in path.split(",") if part]
    globs = [part for part in parts if re.search(r"[*?\[]", part)]
    return [part for part in parts if part not in globs], [re.compile(translate(glob)) for glob in globs]


def _properties(path: Path) -> dict[str, str]:
    try:
        lines = [line.strip() for line in path.read_text("utf-8-sig", "replace").splitlines()]
    except OSError as error:
        raise BadInput(
            f"this file of Kafka settings cannot be read ({error.strerror}). Check its path.", path
        ) from None
    settings = {}
    for number, line in enumerate(lines, 1):
        name, equals, value = line.partition("=")
        if line and not line.startswith("#"):
            if not equals:
                raise BadInput("this is not a setting. Write each as name=value.", f"{path}, line {number}")
            settings[name.strip()] = value.strip()
    return settings
