-- The actions whose allocations are made to fail. Each makes a table of three functions: `reset` goes back
-- to the start, `act` does the action, and `state` gives all that it changes, as a string. A fourth,
-- `prepare`, makes what the action then keeps for its next call, which is checked too.

local grain = require "grain"
local small_model = require "spec.support.small_model"
local chain, optim = grain.chain, grain.optim

local Model = grain.Chain:extend("Model")

function Model:init()
   self.conv = chain.Conv2d(1, 3, 2)
   self.lstm = chain.LSTM(4, 4)
   self.norm = chain.LayerNorm(4)
   self.head = chain.Linear(12, 3)
end

function Model:forward(x)
   local h = self.lstm(self.conv(x):relu():flatten(3)):unsqueeze(2)
   h = self.norm(h + grain.scaled_dot_product_attention(h, h, h))
   return self.head((h:tanh() * 2):flatten(2))
end

local function add_tensors(holder, list)
   for _, item in require "grain.core.entries"(holder) do
      if grain.is_tensor(item) then
         list[#list + 1] = item
      elseif type(item) == "table" then
         add_tensors(item, list)
      end
   end
   return list
end

--- A model after one step of training, with `reset` and `state` for it and its optimizer.
local function training(model, opt, x)
   local run = { parts = { model = model, optimizer = opt }, x = x, y = grain.tensor({ 0, 2 }) }
   run.step = small_model.trainer(model, opt)
   run.step(run.x, run.y)

   local live = grain.detach(add_tensors(getmetatable(opt).__state.get(opt), model:parameters()))
   local saved, flat = {}, {}
   for i, tensor in ipairs(live) do
      saved[i], flat[i] = tensor:clone(), tensor:flatten()
   end
   function run.reset()
      for i, tensor in ipairs(live) do
         tensor:copy_(saved[i])
      end
   end
   function run.state()
      return table.concat(grain.cat(flat):totable(), " ")
   end
   return run
end

local function large_training()
   local model = Model()
   return training(model, optim.Adam(model), grain.randn(2, 1, 3, 3))
end

local function small_training(optimizer)
   local model = chain.Sequential({ chain.Linear(2, 4), grain.relu, chain.Linear(4, 3) })
   return training(model, optimizer(model), grain.randn(2, 2))
end

local function stepping(run, step)
   function run.act()
      step(run.x, run.y)
   end
   return run
end

--- The file holds the state after one more step.
local function loading(run, path, parts)
   run.step(run.x, run.y)
   grain.save(parts, path)
   function run.act()
      grain.load(path, { into = parts })
   end
   return run
end

local actions = {}

actions["a training step"] = function()
   local run = large_training()
   return stepping(run, run.step)
end

actions["a step of an optimizer that has no kernel"] = function()
   local model = chain.Linear(2, 3):to("float16")
   local run = training(model, optim.RMSprop(model), grain.randn(2, 2):to("float16"))
   return stepping(run, run.step)
end

actions["a compile"] = function()
   local run, step = small_training(optim.Adam), nil
   run.may_fail_when_done = true
   function run.prepare()
      step = grain.compile(run.step)
   end
   return stepping(run, function(x, y)
      step(x, y)
   end)
end

actions["a replay"] = function()
   local run = large_training()
   local step = grain.compile(run.step)
   step(run.x, run.y)
   return stepping(run, step)
end

actions["a load of a checkpoint"] = function(folder)
   local run = small_training(optim.Adam)
   return loading(run, folder .. "/run.h5", run.parts)
end

for _, format in ipairs({ "safetensors", "npz" }) do
   actions["a load of " .. format] = function(folder)
      local run = small_training(optim.SGD)
      return loading(run, folder .. "/model." .. format, run.parts.model)
   end
end

actions["a save"] = function(folder)
   local path, run = folder .. "/run.h5", small_training(optim.Adam)
   return {
      reset = function()
         grain.save({ model = "old" }, path)
      end,
      act = function()
         grain.save(run.parts, path)
      end,
      state = function()
         return type(grain.load(path).model)
      end,
   }
end

return actions
