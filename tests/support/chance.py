"""Luck on a schedule, for tests that must fail now and then."""

import socket
import socketserver
import threading


class Dice(socketserver.TCPServer):
    """Gives each caller the next character of `plan`, and `1` once that is used up."""

    def __init__(self, plan=""):
        super().__init__(("127.0.0.1", 0), None)
        self.plan, self.throws = list(plan), 0

    def finish_request(self, request, client_address):
        self.throws += 1
        request.sendall((self.plan.pop(0) if self.plan else "1").encode())

    def __enter__(self):
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    @property
    def is_lucky(self):
        """A Python expression."""
        return f"__import__('socket').create_connection({self.server_address}).recv(1) == b'1'"

    @property
    def command(self):
        return f'python -S -c "raise SystemExit(not {self.is_lucky})"'


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
