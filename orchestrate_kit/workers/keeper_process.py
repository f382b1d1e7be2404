"""The process that `keeper.py` starts. It is run as a script, and imports no library, so that it stays small."""

import os
import socket
import sys
import time
from contextlib import suppress


def main(descriptor: str, lifetime: str, address: str, store: str) -> None:
    data, identity, end = sys.stdin.buffer.read(), os.stat(address), time.time() + float(lifetime)
    if os.fork():  # so that it is nobody's child, and the process that started it need not wait
        return
    with socket.socket(fileno=int(descriptor)) as listener, suppress(FileNotFoundError):
        listener.settimeout(1)
        while os.path.samestat(os.stat(address), identity):  # until it is released or replaced
            if time.time() > end or not os.path.exists(store):
                os.unlink(address)
                return
            with suppress(OSError), listener.accept()[0] as line:  # nobody has come, or they read only a part
                line.settimeout(60)
                line.sendall(data)


if __name__ == "__main__":
    main(*sys.argv[1:])
