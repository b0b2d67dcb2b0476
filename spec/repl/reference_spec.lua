local system = require "spec.support.system"

local root = system.run("pwd"):gsub("\n$", "")

describe("the reference", function()
   it("is up to date, has a working example of every public name, and keeps every promise", function()
      assert.same({ "", 0 }, { system.run("scripts/reference --check") })
   end)

   describe("of an edited copy", function()
      local output, status

      lazy_setup(function()
         local copy = system.folder() .. "/"
         local function edit(path, old, new)
            local text, count = system.read(copy .. path):gsub(old, new)
            assert(count > 0, old)
            system.write(copy .. path, text)
         end
         system.run("cp -r --parents lua scripts/reference_generator runtime/include " .. copy)
         os.remove(copy .. "scripts/reference_generator/entries/tensors.lua")
         os.remove(copy .. "scripts/reference_generator/entries/chains.lua")
         edit("scripts/reference_generator/entries/shapes.lua", "m:sum%(2%)", "m:sum(3)")
         edit("lua/grain/optim/sgd.lua", "1e%-3", "1e-2")
         edit("lua/grain/data/loader.lua", "drop_last = check", "drop_short = check")
         edit("lua/grain/cli/command.lua", "%-%-version", "--release")
         edit("lua/grain/cli/repl/input.lua", "GRAIN_HISTORY", "GRAIN_PAST")
         edit("runtime/include/grain.h", "gr_set_threads%(int", "gr_set_threads(long")
         edit("scripts/reference_generator/promised.txt", "op recur%(slot%)", "op recur(place)")
         local command = 'cd %s && LUA_PATH="./?.lua;lua/?.lua;$LUA_PATH" '
            .. "luajit scripts/reference_generator/main.lua . --check"
         output, status = system.run(command:format(copy))
      end)

      it("notices a stale file, a name without an entry, and a broken example", function()
         assert.equal(1, status)
         assert.matches("docs/reference/shapes.md is stale", output)
         assert.matches("grain.zeros has no entry", output)
         assert.matches("named_parameters[^\n]* has no entry", output)
         assert.matches("grain.sum: its example fails", output)
      end)

      it("names each broken promise, and asks before making a new one", function()
         for _, gone in ipairs({
            "grain.zeros",
            "grain.optim.SGD(lr) (default 0.001)",
            "grain.data.loader(drop_last)",
            "command --version",
            "environment GRAIN_HISTORY",
            "grain.h gr_set_threads (void gr_set_threads(int count))",
            "op recur(place)",
         }) do
            assert.matches("\n" .. gone .. " is gone or has changed, but programs and files", output, 1, true)
         end
         assert.matches("grain.data.loader%(drop_short%) is new[^\n]* scripts/reference %-%-promise", output)
      end)
   end)
end)

describe("the definitions", function()
   local SCRIPT = [[
local grain = require "grain"
local x = grain.randn(2, 3, { dtype = "float64" }):relu():add_(1)
local values, indices = (x * 2):topk(1, 2)
print(values:sum({ keepdim = true }).shape[1], indices[1]:item(), grain.linalg.det(x):abs())
local model = grain.chain.Sequential({ grain.chain.Conv2d(1, 4, 3, { padding = 1 }), grain.relu })
grain.optim.Adam(model:append(grain.tanh), { lr = 0.1 }):step()
print(grain.symbol.variable("x"):relu():list_inputs())
grain.relux(x)
x:sum():itemm()
x:gelu("cubic")
grain.optim.Adam(model, { lr = "fast" })
grain.data.loader({ x }):batchez()
]]

   it("let lua-language-server tell a user's mistakes from correct calls", function()
      if select(2, system.run("command -v lua-language-server")) ~= 0 then
         return pending("it needs lua-language-server: run scripts/setup lint")
      end
      local folder, lines = system.folder(), {}
      system.write(folder .. "/train.lua", SCRIPT)
      local settings = '{ "runtime.version": "LuaJIT", "workspace.library": ["%s/docs/definitions"] }'
      system.write(folder .. "/.luarc.json", settings:format(root))
      local command =
         "lua-language-server --check=@ --configpath=@/.luarc.json --logpath=@/.log --metapath=@/.meta"
      for line in system.run((command:gsub("@", folder))):gmatch("train%.lua:(%d+):") do
         lines[tonumber(line)] = true
      end
      assert.same({ [8] = true, [9] = true, [10] = true, [11] = true, [12] = true }, lines)
   end)
end)
