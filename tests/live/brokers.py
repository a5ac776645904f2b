"""Stand-ins for Kafka: librdkafka's mock cluster, and a small schema registry."""

import io
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import fastavro
from confluent_kafka import Producer


class Broker:
    """The cluster lives in its producer. It makes a topic of four partitions when asked, and keeps 5 MB of each."""

    def __init__(self):
        self._producer = Producer({"test.mock.num.brokers": 1, "linger.ms": 1, "log_level": 0})
        [broker] = self._producer.list_topics(timeout=60).brokers.values()
        self.url = f"kafka://{broker.host}:{broker.port}"

    def send(self, topic, records, partition=0, **options):
        """Each record is a key and a value: bytes, None, or what becomes JSON."""
        for record in records:
            key, value = (each if each is None or isinstance(each, bytes) else json.dumps(each) for each in record)
            self._producer.produce(topic, value, key, partition, **options)
        assert self._producer.flush(60) == 0

    def close(self):
        self._producer.close()


class SchemaRegistry(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Lookup)
        self.entries, self.pages = [], {}
        self.url = f"http://app:hunter2@127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def frame(self, entry):
        self.entries += [entry] * (entry not in self.entries)
        return b"\0" + self.entries.index(entry).to_bytes(4)

    def avro(self, schema, datum):
        fastavro.schemaless_writer(body := io.BytesIO(), schema, datum)
        return self.frame({"schema": json.dumps(schema)}) + body.getvalue()


class _Lookup(BaseHTTPRequestHandler):
    def do_GET(self):
        pages = {f"/schemas/ids/{id}": entry for id, entry in enumerate(self.server.entries)} | self.server.pages
        found = [pages[path]] if (path := self.path.partition("?")[0]) in pages else []
        known = self.headers["Authorization"] == "Basic YXBwOmh1bnRlcjI="
        self.send_response(401 if not known else 200 if found else 404)
        self.end_headers()
        self.wfile.write(json.dumps(found[0] if found and known else {}).encode())

    def log_message(self, *_):
        pass
