"""Drives the installed kernel with Jupyter's own client. Usage: jupyter.py NOTEBOOK"""

import base64
import os
import struct
import sys
import time
import xml.etree.ElementTree

import nbformat
from jupyter_client.manager import start_new_kernel
from jupyter_client.session import Session

os.mkdir("notebook")
manager, client = start_new_kernel(kernel_name="grain", cwd="notebook")


def run(code):
    """Returns the reply's content, and the outputs as a notebook would store them."""
    outputs = []

    def keep(message):
        if message["msg_type"] in ("stream", "display_data", "execute_result", "error"):
            outputs.append(nbformat.v4.output_from_msg(message))  # which validates it

    reply = client.execute_interactive(code, output_hook=keep, timeout=120)["content"]
    return reply, outputs


def result(code, kind="text/plain"):
    reply, outputs = run(code)
    assert reply["status"] == "ok", reply
    return outputs[-1]["data"][kind]


def check_tutorial():
    notebook = nbformat.read(sys.argv[1], as_version=4)
    nbformat.validate(notebook)
    outputs = []
    for cell in notebook.cells:
        if cell.cell_type == "code":
            reply, shown = run(cell.source)
            assert reply["status"] == "ok", reply
            outputs += shown
    text = "".join(output.get("text", "") for output in outputs)
    assert "epoch 20/20" in text and "\nplum\n" in text, text
    plots = [output["data"]["image/svg+xml"] for output in outputs if "image/svg+xml" in output.get("data", {})]
    assert len(plots) >= 3
    for plot in plots:
        xml.etree.ElementTree.fromstring(plot)
    assert "<th>val_accuracy</th>" in result("history", "text/html")
    assert "<td>apple</td>" in result("frame", "text/html")


def check_displays():
    png = base64.b64decode(result("display(grain.rand(3, 20, 30))", "image/png"), validate=True)
    assert png[:4] == b"\x89PNG" and struct.unpack(">II", png[16:24]) == (30, 20)
    slow = "function() local t = os.clock() repeat until os.clock() > t + 0.03 end"
    fit = "grain.fit(model, { data = data.loader(train, { batch_size = 32 }), loss = grain.cross_entropy,"
    _, outputs = run(fit + f"optimizer = optim.Adam(model), on_step = {slow} }});")
    assert "<progress" in outputs[0]["data"]["text/html"], outputs
    _, outputs = run("for i = 1, 100000 do print(i) end")
    assert "".join(output["text"] for output in outputs).split() == [str(i) for i in range(1, 100001)]


def check_help():
    reply = client.complete("local é = grain.cross_ent", reply=True)["content"]
    assert "cross_entropy" in reply["matches"] and reply["cursor_start"] == 16, reply
    reply = client.inspect("grain.fit(model, ", reply=True)["content"]
    assert reply["found"] and "Trains a model" in reply["data"]["text/plain"], reply


def check_interruption():
    run("local kept = 41")
    for code in ("while true do end", "local a = grain.ones(900, 900) while true do a:matmul(a) end", "!sleep 100"):
        client.execute(code)
        time.sleep(0.3)
        assert client.hb_channel.is_beating()
        manager.interrupt_kernel()
        reply = client.get_shell_msg(timeout=10)["content"]
        assert code[0] == "!" or reply["ename"] == "Interrupted", reply
    manager.interrupt_kernel()  # with nothing running
    time.sleep(0.1)
    assert result("kept + 1") == "42"


def check_queue():
    client.execute("error('first')")
    client.execute("kept = 0")
    assert [client.get_shell_msg(timeout=10)["content"]["status"] for _ in range(2)] == ["error", "aborted"]
    assert run("error('again')")[0]["status"] == "error"
    assert result("kept") == "41"
    reply = client.execute("", silent=True, user_expressions={"next": "kept + 1"}, reply=True)["content"]
    assert reply["user_expressions"]["next"]["data"]["text/plain"] == "42", reply


def check_signatures():
    socket = manager.connect_shell()
    Session(key=b"not the key").send(socket, "execute_request", {"code": "kept = 0"})
    assert not socket.poll(300)
    socket.close()
    assert result("kept") == "41"


try:
    for check in (check_tutorial, check_displays, check_help, check_interruption, check_queue, check_signatures):
        check()
        print("passed", check.__name__)
    process = manager.provisioner.process
    client.shutdown()
    assert process.wait(timeout=10) == 0
finally:
    client.stop_channels()
    manager.shutdown_kernel(now=True)
