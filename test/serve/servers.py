"""Starts a server on a free port, and talks to it."""

import http.client
import json
import os
import re
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import openai
from programs import BIN

INFER = Path(os.environ.get("KGEN_INFER_EXECUTABLE", BIN / "kgen-infer")).resolve()
HOST = "127.0.0.1"
PATIENCE = 300  # Seconds. Only a test that fails waits this long.
HELLO = [{"role": "user", "content": "Hello"}]
# It runs until its client leaves.
ENDLESS = {"prompt": "a", "ignore_eos": True}


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result


def message_of(path, body, *headers):
    """The bytes of a POST."""
    data = json.dumps(body).encode()
    lines = [f"POST {path} HTTP/1.1", f"Host: {HOST}", f"Content-Length: {len(data)}", *headers, "", ""]
    return "\r\n".join(lines).encode() + data


def response_on(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response


def read_to_end(connection):
    with connection.makefile("rb") as stream:
        return stream.read()


def events_of(data):
    *events, rest = data.decode().split("\n\n")
    assert rest == "" and all(event.startswith("data: ") for event in events)
    return [event[6:] if event == "data: [DONE]" else json.loads(event[6:]) for event in events]


class Server:
    """As a context, it ends with SIGTERM, and fails on another exit status than `status` or a sanitizer's report."""

    def __init__(self, model, *flags, program=INFER, status=0):
        self.status = status
        self.log_file = tempfile.NamedTemporaryFile()
        command = [program, "serve", model, "--port", 0, *flags]
        self.process = subprocess.Popen(list(map(str, command)), stdin=subprocess.DEVNULL, stderr=self.log_file)
        self.is_stopping = False
        try:
            self.port = int(wait_until(self.announced_port))
        except BaseException:
            self.process.kill()
            raise
        self.client = self.client_with("unused")

    def announced_port(self):
        assert self.process.poll() is None, self.log()
        found = re.search(r"Listening on http://\S+:(\d+)\n", self.log())
        return found and found[1]

    def client_with(self, key):
        direct = openai.DefaultHttpxClient(trust_env=False)
        url = f"http://{HOST}:{self.port}/v1"
        return openai.OpenAI(base_url=url, api_key=key, max_retries=0, timeout=PATIENCE, http_client=direct)

    def log(self):
        return Path(self.log_file.name).read_text()

    def stop(self):
        self.is_stopping = True
        self.process.terminate()

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        try:
            self.client.close()
            if failure:
                print(self.log())
                return
            if not self.is_stopping and self.status == 0:
                self.stop()
            assert self.process.wait(PATIENCE) == self.status, self.log()
            assert "Sanitizer" not in self.log(), self.log()
        finally:
            self.process.kill()
            self.process.wait()
            self.log_file.close()

    def connect(self, data=b""):
        connection = socket.create_connection((HOST, self.port), PATIENCE)
        connection.sendall(data)
        return connection

    def begin(self, body):
        """The connection of a completion that has been sent."""
        return self.connect(message_of("/v1/completions", body))

    def fetch(self, method, path, body=None, headers=None):
        connection = http.client.HTTPConnection(HOST, self.port, timeout=PATIENCE)
        try:
            connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body, headers or {})
            response = connection.getresponse()
            response.data = response.read()
            return response
        finally:
            connection.close()

    def post(self, path, body, status=200):
        response = self.fetch("POST", path, body)
        assert response.status == status, response.data
        return json.loads(response.data.decode())

    def chat(self, messages=HELLO, **fields):
        return self.client.chat.completions.create(model="any", messages=messages, **{"temperature": 0} | fields)

    def complete(self, prompt, **fields):
        return self.client.completions.create(model="any", prompt=prompt, **{"temperature": 0} | fields)

    def metrics(self):
        response = self.fetch("GET", "/metrics")
        assert response.status == 200, response.data
        lines = [line.split(" ") for line in response.data.decode().splitlines() if not line.startswith("#")]
        return {name.removeprefix("kgen_"): float(value) for name, value in lines}

    def wait_for(self, **wanted):
        """The metrics, once they have these values."""

        def reached():
            metrics = self.metrics()
            return metrics if wanted.items() <= metrics.items() else None

        return wait_until(reached)

    def wait_for_idle(self):
        return self.wait_for(sequences_running=0, sequences_waiting=0, pages_used=0)
