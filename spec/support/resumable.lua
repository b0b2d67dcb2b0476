-- A training with everything that a checkpoint must cover, for this process or another.

local grain = require "grain"
local merge = require("grain.core.check").merge
local network = require("spec.support.small_model").network

local resumable = {}

--- Draws from both generators.
local function augment(x, y)
   return x + 0.1 * math.random() * grain.randn(x.shape, { dtype = x.dtype }), y
end

--- A new model, and the options that train it for 3 epochs of 4 batches. `changes` may be a function of
--- the optimizer and the data.
function resumable.make(changes, device)
   grain.seed(1)
   local model, samples = network():to(device or "cpu"), { grain.randn(30, 4), grain.randint(0, 3, { 30 }) }
   local opt = grain.optim.Adam(model, { lr = 0.05 })
   return model,
      merge({
         data = grain.data.loader(
            samples,
            { batch_size = 8, shuffle = true, transform = augment, device = device }
         ),
         loss = grain.cross_entropy,
         optimizer = opt,
         epochs = 3,
         progress = false,
      }, type(changes) == "function" and changes(opt, samples) or changes)
end

--- Numbers, tensors and tables as text that shows every bit.
function resumable.bits(value)
   if grain.is_tensor(value) then
      return resumable.bits(value:totable())
   elseif type(value) ~= "table" then
      return type(value) == "number" and ("%a"):format(value) or tostring(value)
   end
   local parts = {}
   for key, item in pairs(value) do
      parts[#parts + 1] = key ~= "seconds" and key .. "=" .. resumable.bits(item) or nil
   end
   table.sort(parts)
   return "{" .. table.concat(parts, " ") .. "}"
end

--- Trains, and returns all that should not depend on interruptions.
function resumable.outcome(model, options)
   local history = grain.fit(model, options)
   return {
      history = resumable.bits(history),
      weights = resumable.bits({ model:parameters(), model[2].running_var }),
      next_random = resumable.bits({ grain.rand(1), math.random() }),
   }
end

return resumable
