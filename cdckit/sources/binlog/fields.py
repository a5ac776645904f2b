"""Read the fields of the rare events that Python handles."""


class Cursor:
    """Raises IndexError at an attempt to read past the end."""

    def __init__(self, data: bytes, at: int = 0) -> None:
        self.data = data
        self.at = at

    def __bool__(self) -> bool:
        return self.at < len(self.data)

    def take(self, count: int) -> bytes:
        if not 0 <= count <= len(self.data) - self.at:
            raise IndexError("a field runs past the event's end")
        self.at += count
        return self.data[self.at - count : self.at]

    def rest(self) -> bytes:
        return self.take(len(self.data) - self.at)

    def integer(self, width: int) -> int:
        return int.from_bytes(self.take(width), "little")

    def packed(self) -> int:
        first = self.integer(1)
        return first if first < 251 else self.integer({252: 2, 253: 3}.get(first, 8))

    def counted(self) -> bytes:
        return self.take(self.packed())

    def terminated(self) -> bytes:
        return self.take(self.data.find(b"\0", self.at) + 1 - self.at)[:-1]
