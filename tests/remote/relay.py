"""A loopback relay in front of the S3 server, which counts what passes and can be cut."""

import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from dataclasses import replace

from tests.servers import HOST


class Relay(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, bucket):
        super().__init__((HOST, 0), _Handler)
        self.server_port = bucket.port
        self.bucket = replace(bucket, port=self.server_address[1])
        self.downloaded = 0
        self.cut = False
        self.counting = threading.Lock()


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        with socket.create_connection((HOST, self.server.server_port)) as server:
            threading.Thread(target=self._pass, args=(self.request, server, False), daemon=True).start()
            self._pass(server, self.request, True)

    def _pass(self, source, sink, counted):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while (chunk := source.recv(1 << 16)) and not self.server.cut:
                with self.server.counting:
                    self.server.downloaded += counted * len(chunk)
                sink.sendall(chunk)
            sink.shutdown(socket.SHUT_RDWR)


@contextmanager
def relayed(bucket):
    with Relay(bucket) as relay:
        threading.Thread(target=relay.serve_forever, args=(0.05,), daemon=True).start()
        yield relay
        relay.shutdown()
