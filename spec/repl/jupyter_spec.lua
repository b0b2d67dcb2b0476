-- The Jupyter kernel's protocol, with its sockets replaced. scripts/test-hosts tries Jupyter's own client.

local json = require "grain.text.json"
local system = require "spec.support.system"

if require("grain.ffi.features").problem("zmq") then
   return pending("the Jupyter kernel (needs libzmq3-dev)")
end

local zmq = require "grain.ffi.zmq"

local KEY = "a key"

local count = 0

local function request(kind, content, key)
   count = count + 1
   local parts =
      { json.format("header", { msg_type = kind, msg_id = count }), "{}", "{}", json.format(kind, content) }
   return { "client", "<IDS|MSG>", zmq.sign(key or KEY, table.concat(parts)), unpack(parts) }
end

local function execute(code)
   return request("execute_request", { code = code, stop_on_error = false })
end

--- A request that the client sends without waiting for the reply to the one before it.
local function queued(frames)
   return { "hasty client", unpack(frames, 2) }
end

--- Runs a kernel in another process, which it takes over. Returns, for each request, the contents of the
--- messages that answer it by their type, with the types in order; and what the process itself printed.
local function serve(requests)
   local folder = system.folder()
   system.write(folder .. "/in.json", json.format("requests", requests))
   local code = [[
      local requests, sent, sockets = grain.data.read_json("in.json"), {}, {}
      local kernel = require("grain.cli.jupyter.kernel").new(sockets, %q)
      local answers_to = { ["{}"] = {} }
      function sockets:send(_, frames) table.insert(answers_to[frames[5] ], frames) end
      function sockets:receive(seconds)
         local frames, is_idle = requests[#sent + 1], seconds == 1
         kernel.has_ended = is_idle and not frames
         if frames and (is_idle or frames[1] == "hasty client") then
            sent[#sent + 1] = {}
            answers_to[frames[4] or ""] = sent[#sent]
            return "shell", frames
         end
      end
      kernel:run()
      grain.data.write_json("out.json", sent)]]
   local log = system.run(("cd %s && %s"):format(folder, system.lua(code:format(KEY))))
   local answers = {}
   for i, messages in ipairs(json.parse("sent", system.read(folder .. "/out.json"))) do
      answers[i] = { text = "" }
      for j, frames in ipairs(messages) do
         assert.equal(zmq.sign(KEY, table.concat(frames, "", 4)), frames[3])
         assert.equal(requests[i][4], frames[5])
         local kind, content = json.parse("header", frames[4]).msg_type, json.parse("content", frames[7])
         assert.equal(kind:find("reply$") and requests[i][1] or kind, frames[1])
         answers[i][j], answers[i][kind] = kind, content
         answers[i].text = answers[i].text .. (content.text or "")
      end
   end
   return answers, log
end

local function shown(answer, kind)
   assert.is_nil(answer.error)
   return (answer.execute_result or answer.display_data).data[kind or "text/plain"]
end

describe("the Jupyter kernel", function()
   it("signs as RFC 4231 says", function()
      assert.equal(
         "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843",
         zmq.sign("Jefe", "what do ya want for nothing?")
      )
   end)

   it("drops a message that is wrongly signed, changed, repeated or damaged", function()
      local good, changed, unsigned = execute("n = (n or 0) + 1"), execute("n = 1"), execute("n = 9")
      changed[7], unsigned[3] = '{"code": "n = 9"}', ""
      local damaged = { "client", "<IDS|MSG>", zmq.sign(KEY, "[{}{}{}"), "[", "{}", "{}", "{}" }
      local wrong = request("execute_request", { code = "n = 9" }, "another key")
      local answers, log =
         serve({ good, good, wrong, changed, unsigned, damaged, { "client" }, execute("n") })
      for i = 2, 7 do
         assert.same({ text = "" }, answers[i])
      end
      assert.equal("1", shown(answers[8]))
      assert.equal(6, select(2, log:gsub("dropped a message", "")))
   end)

   it("runs cells, which keep their locals and show their last expression", function()
      local answers = serve({
         execute("local n = 20\nio.write('a', 1) print('\\255') io.stderr:write('b')\nn + 1"),
         execute("local m = n\n- 1"),
         execute("math.max(\nm,\n0\n) -- a comment"),
         execute("m;"),
         execute("local a = 1\nerror('no')"),
         execute("!echo out; echo err >&2"),
         execute("%time a + 1"),
         request("execute_request", { code = "print(1)", silent = true }),
         request("execute_request", { code = 1 }),
         request("execute_request", { code = "x = = 1" }),
         queued(execute("a = 2")),
         execute("a"),
      })
      local order = "status execute_input stream stream execute_result execute_reply status"
      assert.same(
         { order, "a1\239\191\189\nb", "21" },
         { table.concat(answers[1], " "), answers[1].text, shown(answers[1]) }
      )
      assert.is_nil(answers[2].execute_result or answers[4].execute_result)
      assert.same({ "19", 3 }, { shown(answers[3]), answers[3].execute_reply.execution_count })
      assert.same({ "input:12: no", "      error('no')" }, { unpack(answers[5].error.traceback, 1, 2) })
      assert.equal("out\nerr\n", answers[6].text)
      assert.same({ "2", "time:" }, { shown(answers[7]), answers[7].text:sub(1, 5) })
      assert.equal("status execute_reply status", table.concat(answers[8], " "))
      assert.matches("'code' must be a string", answers[9].execute_reply.evalue)
      assert.same(
         { "error", "aborted" },
         { answers[10].execute_reply.status, answers[11].execute_reply.status }
      )
      assert.equal("1", shown(answers[12]))
      for i, expected in ipairs({ 7, 7, 8, 8, 9 }) do
         assert.equal(expected, answers[7 + i].execute_reply.execution_count)
      end
   end)

   it("evaluates a client's expressions, closes a comm, and answers a request that it cannot read", function()
      local parts = { '{"msg_type": "execute_request"}', "{}", "{}", '{"code": }' }
      local answers = serve({
         request("execute_request", { code = "local n = 2", user_expressions = { a = "n + 1", b = "n()" } }),
         request("comm_open", { comm_id = "7", target_name = "jupyter.widget" }),
         { "client", "<IDS|MSG>", zmq.sign(KEY, table.concat(parts)), unpack(parts) },
      })
      local values = answers[1].execute_reply.user_expressions
      assert.same({ status = "ok", data = { ["text/plain"] = "3" }, metadata = {} }, values.a)
      assert.same({ "error", "ok" }, { values.b.status, answers[1].execute_reply.status })
      assert.matches("attempt to call", values.b.evalue)
      assert.equal("7", answers[2].comm_close.comm_id)
      assert.equal("error", answers[3].execute_reply.status)
   end)

   it("shows images, plots, progress and tables, in which the user's text stays text", function()
      local answers = serve({
         execute("grain.zeros({ 3, 8, 8 }, { dtype = 'uint8' })"),
         execute("print(grain.plot.line({ 1, 2 }, { title = '<b>' }))"),
         execute([[{ { ["<k>"] = "<script>'&" } }]]),
         execute(
            [[f = io.open("a.csv", "w") f:write("<i>,n\n<b>,1.5\n") f:close() print(data.read_csv("a.csv"))]]
         ),
         execute([[io.stderr:write("\r\27[K<a> [=   ]");]]),
         execute("display(grain.ones(2, 2)) data.write_image(grain.ones(2, 2), 'a.png')"),
         execute("!base64 -w0 a.png"),
      })
      assert.matches("^iVBORw0KGgo", shown(answers[1], "image/png"))
      assert.matches("&lt;b&gt;", shown(answers[2], "image/svg+xml"))
      assert.matches("<th>&lt;k&gt;</th>.*<td>&lt;script&gt;&#39;&amp;</td>", shown(answers[3], "text/html"))
      assert.matches("<th>&lt;i&gt;</th>.*<td>&lt;b&gt;</td><td>1.5</td>", shown(answers[4], "text/html"))
      assert.equal('&lt;a&gt; <progress value="1" max="4"></progress>', shown(answers[5], "text/html"))
      assert.same(answers[5].display_data.transient, answers[5].update_display_data.transient)
      assert.equal(answers[7].text, answers[6].display_data.data["image/png"])
   end)

   it("completes, helps, and says whether code is whole", function()
      local answers = serve({
         execute("local weights = grain.ones(2)"),
         request("complete_request", { code = "'é', weights:softm + 1", cursor_pos = 18 }),
         request("inspect_request", { code = "weights:sum(1, ", cursor_pos = 15 }),
         request("inspect_request", { code = "", cursor_pos = 0 }),
         request("is_complete_request", { code = "for i = 1, 2 do" }),
         request("is_complete_request", { code = "x = = 1" }),
         request("is_complete_request", { code = "x = 1\nx + 1" }),
         request("kernel_info_request", {}),
         execute("?fit"),
      })
      local completion = answers[2].complete_reply
      assert.same(
         { "softmax", 13, 18 },
         { completion.matches[1], completion.cursor_start, completion.cursor_end }
      )
      assert.matches("^grain.sum%(", answers[3].inspect_reply.data["text/plain"])
      assert.is_false(answers[4].inspect_reply.found)
      for i, status in ipairs({ "incomplete", "invalid", "complete" }) do
         assert.equal(status, answers[4 + i].is_complete_reply.status)
      end
      assert.equal("lua", answers[8].kernel_info_reply.language_info.name)
      assert.matches("Trains a model", answers[9].text)
   end)

   it("is registered with a command that works from any folder", function()
      local prefix = system.folder()
      assert.matches("Installed the kernel", system.run("scripts/grain jupyter install --prefix " .. prefix))
      local kernel = json.parse("kernel", system.read(prefix .. "/share/jupyter/kernels/grain/kernel.json"))
      system.write(
         prefix .. "/{connection_file}",
         '{"ip": "127.0.0.1", "key": "", "signature_scheme": "hmac-md5"}'
      )
      local command = ("cd %s && LUA_PATH=%s LUA_CPATH=%s %s"):format(
         prefix,
         system.quote(kernel.env.LUA_PATH),
         system.quote(kernel.env.LUA_CPATH),
         table.concat(kernel.argv, " ")
      )
      assert.matches("'signature_scheme' must be one of \"hmac%-sha256\"", system.run(command))
   end)

   it("has the tutorial as a notebook, which is up to date", function()
      assert.equal(
         system.run("scripts/grain scripts/notebook.lua docs/tutorial.md"),
         system.read("docs/tutorial.ipynb")
      )
   end)
end)
