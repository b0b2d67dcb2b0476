-- What a script has loaded and dropped is freed. A JIT trace can keep only the first closures that a
-- process makes, so each case has a process of its own.

local grain = require "grain"
local system = require "spec.support.system"

local NETWORK = [[
   local function network()
      local layers = {}
      for i = 1, 100 do
         layers[i] = grain.chain.Linear(4, 4)
      end
      return grain.chain.Sequential(layers)
   end
]]

describe("a file that has been dropped", function()
   local folder
   setup(function()
      folder = system.folder()
      local model = assert(loadstring("local grain = ... " .. NETWORK .. "return network()"))(grain)
      local optimizer = grain.optim.Adam(model)
      model(grain.ones(1, 4)):sum():backward()
      optimizer:step()
      grain.save({ model = model, optimizer = optimizer, text = ("x"):rep(2 ^ 22) }, folder .. "/run.h5")
      grain.save(grain.ones(2 ^ 19):totable(), folder .. "/list.h5")
      model:save(folder .. "/model.safetensors")
      model:save(folder .. "/model.npz")
      grain.export(model, grain.ones(1, 4), folder .. "/exported.h5")
      system.write(folder .. "/table.csv", "word,n\n" .. ("a,1\nb,2\n"):rep(500))
   end)

   for name, code in pairs({
      HDF5 = 'grain.load(folder .. "/run.h5") grain.load(folder .. "/list.h5")',
      ["another tool's HDF5"] = 'grain.load("spec/io/foreign.h5")',
      deserialize = [[local model = network()
         local bytes, state = io.open(folder .. "/run.h5"):read("*a"), { model = model, text = "" }
         state.optimizer = grain.optim.Adam(model)
         grain.deserialize(bytes, { into = state })]],
      safetensors = 'network():load(folder .. "/model.safetensors")',
      npz = 'network():load(folder .. "/model.npz")',
      Torch7 = 'grain.load("spec/exchange/fixtures/networks.t7")',
      CSV = 'grain.data.read_csv(folder .. "/table.csv"):codes("word")',
      import = 'grain.import(folder .. "/exported.h5")',
      from_pretrained = 'grain.models.from_pretrained("spec/models/tiny")',
      save = 'network():save(folder .. "/other.safetensors")',
   }) do
      it("leaves neither tensors nor bytes: " .. name, function()
         local script = [[
            local folder = %q
            %s
            grain.rand(1) -- the random stream has a tensor
            collectgarbage()
            local before = grain.memory().live_bytes
            jit.opt.start("hotloop=8")
            ;(function() %s end)()
            collectgarbage()
            collectgarbage()
            print(grain.memory().live_bytes - before, collectgarbage("count") < 4096)]]
         assert.equal("0\ttrue\n", (system.run(system.lua(script:format(folder, NETWORK, code)))))
      end)
   end
end)
