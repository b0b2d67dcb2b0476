local system = require "spec.support.system"

local root = system.run("pwd"):gsub("\n$", "")

describe("the reference", function()
   it("is up to date, has an entry for every public name, and every example in it runs", function()
      assert.same({ "", 0 }, { system.run("scripts/reference --check") })
   end)

   it("notices a stale file, a name without an entry, and a broken example", function()
      local copy = system.folder()
      system.run(
         ("cp -r lua reference %s && cd %s/reference/entries && rm tensors.lua chains.lua"):format(copy, copy)
      )
      local path = copy .. "/reference/entries/shapes.lua"
      system.write(path, (system.read(path):gsub("m:sum%(2%)", "m:sum(3)")))
      local command = 'cd %s && LUA_PATH="./?.lua;$LUA_PATH" luajit reference/main.lua . --check'
      local output, status = system.run(command:format(copy))
      assert.equal(1, status)
      assert.matches("docs/reference/shapes.md is stale", output)
      assert.matches("grain.zeros has no entry", output)
      assert.matches("named_parameters[^\n]* has no entry", output)
      assert.matches("grain.sum: its example fails", output)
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
      local settings = '{ "runtime.version": "LuaJIT", "workspace.library": ["%s/definitions"] }'
      system.write(folder .. "/.luarc.json", settings:format(root))
      local command =
         "lua-language-server --check=@ --configpath=@/.luarc.json --logpath=@/.log --metapath=@/.meta"
      for line in system.run((command:gsub("@", folder))):gmatch("train%.lua:(%d+):") do
         lines[tonumber(line)] = true
      end
      assert.same({ [8] = true, [9] = true, [10] = true, [11] = true, [12] = true }, lines)
   end)
end)
