"""Check that a server is set up for capture."""

from cdckit.model.checkup import Checkup


def doctor(url: str) -> Checkup:
    """Check a server's settings and an account's grants. Each that falls short comes with the statement that fixes it.

    Nothing is changed on the server.
    """
    from cdckit.sources.live.comparing import server_with  # brings in Numba, which queries must not wait for

    address, transport = server_with("doctor", url, "doctor")
    checkup: Checkup = transport.doctor(address)
    return checkup
