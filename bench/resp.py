"""A small blocking Redis client."""

import socket
import ssl
from typing import Any

from .plan import BrokenRun, require

Word = str | bytes | int


def frame(*words: Word) -> bytes:
    encoded = bytearray(b"*%d\r\n" % len(words))
    for word in words:
        data = word if isinstance(word, bytes) else str(word).encode()
        encoded += b"$%d\r\n%b\r\n" % (len(data), data)
    return bytes(encoded)


class Connection:
    """Any error reply breaks the run."""

    def __init__(self, port: int, tls: ssl.SSLContext | None = None) -> None:
        plain = socket.create_connection(("127.0.0.1", port), timeout=300)
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self.socket = tls.wrap_socket(plain, server_hostname="127.0.0.1") if tls else plain
        self.replies = self.socket.makefile("rb")

    def close(self) -> None:
        self.replies.close()
        self.socket.close()

    def call(self, *words: Word) -> Any:
        self.socket.sendall(frame(*words))
        return self.receive()

    def info(self, section: str, name: str) -> int:
        report: bytes = self.call("INFO", section)
        return int(report.partition(f"\n{name}:".encode())[2].partition(b"\r")[0])

    def used_memory(self) -> int:
        return self.info("memory", "used_memory")

    def receive(self) -> Any:
        head = self.replies.readline().rstrip()
        match head[:1], head[1:]:
            case b"+", status:
                return status
            case b":", number:
                return int(number)
            case (b"$" | b"*", b"-1") | (b"_", _):
                return None
            case b"$", length:
                return self.replies.read(int(length) + 2)[:-2]
            case (b"*" | b"%") as kind, length:
                return [self.receive() for _ in range(int(length) * (2 if kind == b"%" else 1))]
        raise BrokenRun(f"the reply was {head!r}" if head else "the connection was closed")

    def skip(self, lines: int) -> None:
        """Reads past so many lines of short replies, much faster than parsing them."""
        while lines > 0:
            chunk = self.replies.read1()
            require(bool(chunk) and b"-" not in chunk, f"the replies included {chunk[:200]!r}")
            lines -= chunk.count(b"\n")
