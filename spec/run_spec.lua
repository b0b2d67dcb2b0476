-- `grain run`, on the tiny models of the pipelines' specs.

local Terminal = require "spec.support.terminal"
local cases = require "spec.models.pipeline_cases"
local grain = require "grain"
local json = require "grain.text.json"
local system = require "spec.support.system"

local GRAIN = "luajit $PWD/lua/grain/cli/command.lua"

local function run(arguments, input)
   return system.run(("printf %%s %s | %s run %s"):format(system.quote(input or ""), GRAIN, arguments))
end

describe("grain run", function()
   local classes, chats, classifier, chatter = cases.named("classes"), cases.named("chats"), nil, nil
   setup(function()
      classifier, chatter = cases.folder("classes"), cases.folder("chats")
   end)

   it("takes a text, a file or standard input", function()
      local best, text = classes.expected[1][1], classes.input[1]
      local file = system.write(classifier .. "/text", "\239\187\191" .. text .. "\r\n")
      for _, input in ipairs({ system.quote(text), file, "-" }) do
         assert.same(
            { ("%.4f  %s\n"):format(best.score, best.label), 0 },
            { run(classifier .. " --top-k 1 " .. input, text) }
         )
      end
   end)

   it("answers each line, in JSON if asked", function()
      local output, results = run(classifier .. " --json", table.concat(classes.input, "\r\n")), {}
      for line in output:gmatch("[^\n]+") do
         results[#results + 1] = json.parse("output", line)
      end
      assert.close(0, cases.gap(classes.expected, results), 1e-4)
   end)

   it("keeps a chat's history until /clear", function()
      local chat, options =
         grain.models.pipeline(chatter), { system = "big", max_new_tokens = 6, history = {} }
      local first, second = chat(chats.input[1], options), chat(chats.input[1], options)
      assert.are_not.equal(first, second)
      assert.equal(
         table.concat({ chats.expected[1], second, chats.expected[1], "" }, "\n"),
         (
            run(
               chatter .. " --system big --max-new-tokens 6",
               ("?\n?\n/clear\n?\n"):gsub("%?", chats.input[1])
            )
         )
      )
   end)

   it("lets no escape sequence of a model's through", function()
      local folder, word = cases.folder("chats"), chats.expected[1]:match("%f[%w#]%a%a+")
      local path = folder .. "/tokenizer.json"
      system.write(path, (system.read(path):gsub('"' .. word .. '"', '"\\u001b[2J\\u009b"')))
      for flags, escaped in pairs({ [""] = "\\027[2J\\194\\155", ["--json"] = "\\u001b[2J\\u009b" }) do
         local output = run(folder .. " 'Who sat?' --system big --max-new-tokens 6 " .. flags)
         assert.matches(escaped, output, 1, true)
         assert.is_nil(output:find("[\27\155]"))
      end
   end)

   it("stops an answer at Ctrl-C, and goes on without that turn", function()
      local endless = cases.folder("chats", { ["generation_config.json"] = { min_new_tokens = 1e5 } })
      local terminal = Terminal.start(endless, "run . --system big --max-new-tokens 100000")
      finally(function()
         terminal:close()
      end)
      for _ = 1, 2 do
         terminal:expect("> $")
         terminal:type(chats.input[1] .. "\r")
         terminal:expect("\n" .. chats.expected[1]:gsub("%p", "%%%0"))
         terminal:type("\3")
      end
      terminal:expect("> $")
      terminal:type("\4")
      assert.equal(0, terminal:finish())
      assert.is_nil(io.open(endless .. "/.grain_history"))
   end)

   it("names a flag that does not apply, and a missing model", function()
      assert.same(
         { "grain: run: --timestamps does not apply to this model's task, classification\n", 1 },
         { run(classifier .. " a --timestamps") }
      )
      local output, status = run("")
      assert.same({ "run: MODEL is required", 2 }, { output:match("[^\n]*"), status })
   end)

   it("leaves ./run to be a script", function()
      system.write(classifier .. "/run", "print(...)")
      assert.equal(
         "a\n",
         (
            system.run(
               ("root=$PWD; cd %s && luajit $root/lua/grain/cli/command.lua ./run a"):format(classifier)
            )
         )
      )
   end)
end)
