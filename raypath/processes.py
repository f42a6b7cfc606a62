"""A child process that serves its parent over a socket, and ends with it."""

import os
import socket
import subprocess
import sys
import threading
import time
from typing import Any


def start_child(module: str, **options: Any) -> tuple[subprocess.Popen, socket.socket]:
    """Run the module's `serve`, which gets the descriptor of the socket's other end. `options` are for `Popen`.

    The child is a new Python with this one's `sys.path`, so it never runs the user's script again.
    """
    ours, theirs = socket.socketpair()
    for end in (ours, theirs):
        end.setblocking(True)  # whatever time-out the program has made the default for sockets
    with theirs:
        code = (
            "import sys; sys.path[:] = sys.argv[1:]; "
            f"from {__name__} import end_with_parent; end_with_parent({os.getpid()}); "
            f"from {module} import serve; serve({theirs.fileno()})"
        )
        process = subprocess.Popen([sys.executable, "-c", code, *sys.path], pass_fds=[theirs.fileno()], **options)
    return process, ours


def end_with_parent(parent: int) -> None:
    """For a child, which must not outlive a parent that is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
