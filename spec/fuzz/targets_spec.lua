-- Keeps the fuzzer's targets working between its runs: each takes a few of its seeds, whole and changed.

local grain = require "grain"
local support = require "spec.fuzz.support"

describe("the fuzzer", function()
   -- The target for HDF5 needs the fuzzer's own C.
   local names = "adapter audio csv hub idx image json model npy npz onnx pipeline pytorch safetensors "
      .. "shards symbol t7 template tokenizer vocabulary"
      .. (require("grain.ffi.features").problem("zmq") and "" or " jupyter")
   for name in names:gmatch("%S+") do
      it("has a target for " .. name, function()
         local target = require("spec.fuzz.targets." .. name)
         local seeds = target.seeds()
         math.randomseed(1)
         assert.is_true(#seeds > 2)
         for _, seed in ipairs({ seeds[1], seeds[2] }) do
            target.run(seed)
            target.run(target.mutate and target.mutate(seed) or seed:sub(1, -2))
         end
      end)
   end

   it("tells grain's errors from Lua's", function()
      assert.is_false((support.try(grain.load, "absent")))
      assert.raises("not one of grain's errors", support.try, require("grain.files.plain_data").keys, nil)
   end)
end)
