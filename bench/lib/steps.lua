-- The workloads' training steps as contenders, in each framework.

local contender = require "lib.contender"

local steps = {}

steps.WORKLOADS = { "tiny", "mlp", "cnn", "resnet", "lstm", "gpt" }

--- The GFLOP of a step's matmuls and convolutions. Attention counts only what the causal mask leaves.
steps.GFLOP = { tiny = 0.00006, mlp = 0.205, cnn = 1.60, resnet = 15.6, lstm = 11.5, gpt = 10.6 }

local PROGRAMS = {
   grain = "luajit bench/step.lua",
   torch = ".tools/torch/bin/python bench/step_torch.py",
   jax = ".tools/jax/bin/python bench/step_jax.py",
}

---@class bench.Entry
---@field [1] "grain"|"torch"|"jax"
---@field [integer] string what its program takes after the workload's name
---@field env? string

--- Starts a fresh process for each entry, and waits until all are ready.
---@param workload string
---@param entries bench.Entry[]
---@return bench.Contender[]
function steps.start(workload, entries)
   local all, expected = {}, nil
   for i, entry in ipairs(entries) do
      all[i] = contender.start((entry.env or "") .. " " .. PROGRAMS[entry[1]])
      all[i]:send("load", workload, unpack(entry, 2))
   end
   for _, each in ipairs(all) do
      -- Only a second bias in an LSTM may tell the models apart.
      local parameters = tonumber(each:receive())
      expected = expected or parameters
      assert(
         math.abs(parameters / expected - 1) < 0.01,
         each.command .. " has another model for " .. workload
      )
   end
   return all
end

--- Ends the contenders, and returns the peak megabytes of each.
---@param all bench.Contender[]
---@return number ...
function steps.finish(all)
   local megabytes = {}
   for i, each in ipairs(all) do
      megabytes[i] = each:megabytes()
      each:close()
   end
   return unpack(megabytes)
end

return steps
