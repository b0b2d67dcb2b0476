-- The step that the benchmark times.

local grain = require "grain"

---@param model grain.Chain
---@param precision? string the dtype to autocast to
---@return fun(x: grain.Tensor, y: grain.Tensor): grain.Tensor
return function(model, precision)
   local optimizer = grain.optim.Adam(model, { lr = 1e-4 })
   local function forward(x, y)
      return grain.cross_entropy(model(x), y, { axis = -1 })
   end
   return function(x, y)
      optimizer:zero_grad()
      local loss = precision and grain.autocast(precision, forward, x, y) or forward(x, y)
      loss:backward()
      optimizer:step()
      return loss
   end
end
