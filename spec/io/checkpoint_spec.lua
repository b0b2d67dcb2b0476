local grain = require "grain"
local system = require "spec.support.system"
local chain = grain.chain

local MLP = grain.Chain:extend("MLP")

function MLP:init(hidden)
   self.fc1 = chain.Linear(2, hidden)
   self.fc2 = chain.Linear(hidden, 3)
   self.fc3 = chain.Linear(3, 1)
end

local function holder(tensors)
   local model = grain.Chain()
   for name, x in pairs(tensors) do
      model[name] = grain.buffer(x)
   end
   return model
end

describe("save and load", function()
   local folder, path
   before_each(function()
      folder = system.folder()
      path = folder .. "/model.h5"
   end)

   it("write one dataset for each parameter, which HDF5's own tools read", function()
      local model = MLP(4)
      model.fc3.bias:detach():fill_(0.25)
      model:save(path)
      assert.equal(
         ".fc1.bias Dataset {4} .fc1.weight Dataset {2, 4} .fc2.bias Dataset {3} .fc2.weight Dataset {4, 3} "
            .. ".fc3.bias Dataset {1} .fc3.weight Dataset {3, 1} ",
         (system.run("h5ls " .. path):gsub("%s+", " "))
      )
      assert.matches("(0): 0.25", system.run("h5dump -d /.fc3.bias " .. path), 1, true)
      assert.same({ "model.h5" }, system.list(folder))
   end)

   it("restore every dtype, layout and name, keeping each tensor's identity", function()
      local saved, blank =
         { ["a/b%é"] = grain.tensor(7), none = grain.zeros(0, 3), large = grain.randn(700, 900):t() }, {}
      for dtype in ("bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64"):gmatch("%S+") do
         saved[dtype] = (grain.arange(6):view(2, 3) * 1.5):to(dtype):t()
      end
      for name, x in pairs(saved) do
         blank[name] = x:zeros_like()
      end
      holder(saved):save(path)
      holder(blank):load(path)
      for name, x in pairs(saved) do
         assert.is_true(x:equal(blank[name]), name)
      end
   end)

   it("give Lua a plain NaN for any NaN in a file", function()
      local x = grain.data.read_idx(system.write(path, "\0\0\13\1\0\0\0\1" .. ("\255"):rep(4)))
      assert.close({ 0 / 0, 0 / 0 }, { x:item(), x:totable()[1] })
   end)

   it("name tensors by structure alone, and refuse two of one name", function()
      local first, second = MLP(4), MLP(4)
      first:save(path)
      second:load(path)
      assert.is_true(first:flat_parameters():equal(second:flat_parameters()))
      first["fc1.bias"] = grain.parameter(grain.ones(4))
      assert.raises("both named 'fc1.bias'", first.save, first, path)
   end)

   it("check all names and shapes before changing anything", function()
      local model, other = MLP(4), MLP(4)
      local before = model:flat_parameters()
      other.fc3 = chain.Linear(3, 2)
      other:save(path)
      assert.raises("fc3.weight has shape 3x2 there but 3x1 in this chain", model.load, model, path)
      other.fc3, other.extra = nil, chain.Linear(1, 1, { bias = false })
      other:save(path)
      assert.raises("it lacks fc3.weight, fc3.bias; this chain has no extra.weight", model.load, model, path)
      assert.is_true(before:equal(model:flat_parameters()))
      assert.same(
         { { "fc3.weight", "fc3.bias" }, { "extra.weight" } },
         { model:load(path, { strict = false }) }
      )
      assert.is_true(other.fc1.weight:equal(model.fc1.weight))
   end)

   it("rename on request", function()
      local model = holder({ new = grain.zeros(1) })
      holder({ old = grain.ones(1) }):save(path)
      model:load(path, {
         rename = function(name)
            return (name:gsub("old", "new"))
         end,
      })
      assert.equal(1, model.new:item())
   end)

   it("name a file that is missing, foreign, cut short or damaged", function()
      local model = holder({ x = grain.ones(5000) })
      assert.raises("model.h5: No such file or directory", model.load, model, path)
      assert.raises("no format that grain reads", model.load, model, system.write(path, "\0\1\2"))
      model:save(path)
      local bytes = system.read(path)
      assert.raises("truncated", model.load, model, system.write(path, bytes:sub(1, -100)))
      assert.raises(
         "checksum",
         model.load,
         model,
         system.write(path, bytes:sub(1, -101) .. "x" .. bytes:sub(-99))
      )
      assert.raises("No such file or directory", model.save, model, folder .. "/absent/model.h5")
      assert.raises("the file is empty", model.load, model, system.write(path, ""))
      system.run("mkfifo " .. folder .. "/pipe")
      assert.raises("it is not a regular file", model.load, model, folder .. "/pipe")
      assert.raises("it is a folder", model.save, model, folder)
      assert.equal(5000, model.x:sum():item())
   end)

   it("write through a symbolic link", function()
      system.run(("touch %s && ln -s %s %s/link.h5"):format(path, path, folder))
      MLP(4):save(folder .. "/link.h5")
      assert.same({ {}, {} }, { MLP(4):load(path) })
   end)
end)
