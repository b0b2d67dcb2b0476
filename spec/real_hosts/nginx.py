"""Runs the nginx example on a free loopback port: good requests, bad ones, and then wrk.

Usage: nginx.py UNPACKED_NGINX EXAMPLE
"""

import http.client
import json
import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

unpacked, example = sys.argv[1:]
with socket.socket() as probe:
    probe.bind(("127.0.0.1", 0))
    port = probe.getsockname()[1]

folder = Path(shutil.copytree(example, "server")).resolve()
settings = (folder / "nginx.conf").read_text().replace(":8080", f":{port}").replace("auto;", "2;")
(folder / "nginx.conf").write_text(settings.replace("/usr/lib/nginx", unpacked + "/usr/lib/nginx"))
arch = sysconfig.get_config_var("MULTIARCH")
environment = dict(
    os.environ,
    LD_LIBRARY_PATH=f"{unpacked}/usr/lib/{arch}:{unpacked}/lib/{arch}",
    LUA_PATH=f"{unpacked}/usr/share/lua/5.1/?.lua;" + os.environ["LUA_PATH"],
    LUA_CPATH=f"{unpacked}/usr/lib/{arch}/lua/5.1/?.so;" + os.environ["LUA_CPATH"],
)


def ask(body, method="POST"):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=300)
    connection.request(method, "/v1/embeddings", body if isinstance(body, bytes) else json.dumps(body))
    response = connection.getresponse()
    return response.status, response.read()


def vectors(texts):
    status, body = ask({"input": texts})
    assert status == 200, body
    return [item["embedding"] for item in json.loads(body)["data"]]


def dot(a, b):
    return sum(x * y for x, y in zip(a, b))


def check():
    while True:
        assert server.poll() is None, "nginx has ended"
        try:
            cat, kitten, taxes = vectors(["A cat naps.", "The kitten sleeps.", "Taxes are due in April."])
            break
        except ConnectionRefusedError:
            time.sleep(0.1)
    assert len(cat) == 384 and abs(dot(cat, cat) - 1) < 1e-5
    assert dot(cat, kitten) > 0.5 > dot(cat, taxes)

    bad = [b"", b"{", b"[]", b"null", b"[" * 5000, b'{"input": "\xff\xfe"}', b'{"input": "\\ud800"}']
    bad += [{"input": value} for value in (None, 3, [], [1], ["a", None], [["a"]], {"a": "b"}, ["a"] * 33)]
    for body in bad:
        status, answer = ask(body)
        assert status == 400 and json.loads(answer)["error"]["message"], (body, status, answer)
        assert b".lua" not in answer, answer
    assert ask(b"", "GET")[0] == 405
    assert ask({"input": "a" * 70000})[0] == 413
    with socket.create_connection(("127.0.0.1", port)) as cut_short:
        cut_short.sendall(b"POST /v1/embeddings HTTP/1.1\r\nHost: a\r\nContent-Length: 99\r\n\r\n{")
    assert len(vectors(["", "a\0b", "word " * 10000])) == 3

    Path("post.lua").write_text(
        'wrk.method, wrk.body = "POST", [[{"input": "The quick brown fox jumps over the lazy dog."}]]'
    )
    url = f"http://127.0.0.1:{port}/v1/embeddings"
    report = subprocess.check_output(["wrk", "-t1", "-c16", "-d5s", "--latency", "-s", "post.lua", url], text=True)
    print(report)
    assert "Non-2xx" not in report and "Socket errors" not in report
    assert dot(cat, vectors("A cat naps.")[0]) > 1 - 1e-5


with open("nginx.log", "w+") as log:
    command = [unpacked + "/usr/sbin/nginx", "-e", "stderr", "-p", folder, "-c", "nginx.conf"]
    server = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
    try:
        check()
    finally:
        server.terminate()
        server.wait()
        log.seek(0)
        unexpected = [line for line in log if "too large body" not in line]
        print("".join(unexpected), end="")
assert not unexpected and server.returncode == 0
