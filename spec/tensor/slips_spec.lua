-- The errors that teach: for PyTorch's spellings, a missing colon, and names that are or are not close.

local grain = require "grain"
local with_trace = require("grain.core.errors").with_trace

local function message(code)
   local fn = assert(loadstring("local x, chain, optim = ...; local _ = " .. code))
   setfenv(fn, { grain = grain })
   local ok, text = xpcall(fn, with_trace, grain.ones(2, 3), grain.chain, grain.optim)
   assert.is_false(ok, code)
   return text
end

describe("a slip gets an error that teaches:", function()
   for code, expected in pairs({
      ["x.sum(2)"] = "write x:sum(...), with a colon",
      ["x.relu()"] = "write x:relu(...), with a colon",
      ["x.matmul(x)"] = "write x:matmul(...), with a colon",
      ["x.numel()"] = "call a method with a colon, as in x:numel()",
      ["chain.Linear(1, 1).parameters()"] = "with a colon, as in x:parameters()",
      ["x.T"] = "a tensor has no 'T'; use x:t()",
      ["x:dim()"] = "a tensor has no 'dim'; use x.ndim",
      ["x:float()"] = 'use x:to("float32")',
      ["x:sum({ dim = 1 })"] = "did you mean 'axis'",
      ["x:sofmax()"] = "did you mean grain's 'softmax'?",
      ["grain.nn.Linear(1, 1)"] = "grain has no 'nn'; use grain.chain",
      ["nn.Linear(1, 1)"] = "use grain.chain",
      ["torch.zeros(1)"] = "; use grain",
      ["grain.float32"] = 'use the string "float32"',
      ["chain.Conv2D(1, 1, 1)"] = "chain has no 'Conv2D' (did you mean 'Conv2d'?)",
      ["chain.linear(1, 1)"] = "did you mean 'Linear'",
      ["chain.MSELoss()"] = "did you mean 'MSE'",
      ["chain.LSTM(1, 1, { num_layers = 2 })"] = "did you mean 'layers'",
      ["chain.Linear(1, 1):state_dict()"] = "use model:save(path)",
      ["x:clamp_min(0)"] = "use x:clamp(min)",
      ["x * grain.pi"] = "use math.pi",
      ["({}).saved_tensors[1]"] = "use ctx:saved()",
      ["optim.lr_scheduler"] = "such as optim.StepLR",
      ["optim.Adamw()"] = "did you mean 'AdamW'",
      ["x:sum({ task = 1 })"] = "unknown option 'task' (the choices are: axis, keepdim, mode)",
      ["grain.compile(grain.neg, { task = 1 })"] = "unknown option 'task' (the choices are: check)",
      ["x:gelu('fast')"] = 'unknown approximate "fast" (the choices are: none, tanh)',
   }) do
      it(code, function()
         assert.matches(expected, message(code), 1, true)
      end)
   end

   it("even in a tail call, as at the prompt", function()
      assert.raises("with a colon", function()
         return grain.ones(2).sum(1)
      end)
   end)

   it("but gets no hint that would mislead", function()
      for _, code in ipairs({ "x:matmul()", "grain.full({ 2 })", "chain.Linear(2, 2)(5)" }) do
         assert.not_matches("colon", message(code))
      end
      assert.not_matches("did you mean", message("x:frobnicate()"))
      assert.not_matches("did you mean", message("grain.fit(chain.Linear(1, 1), { task = 1 })"))
   end)

   it("and a test for some other field gets nil", function()
      assert.same({}, { grain.ones(1).batches, grain.unheard_of, grain.chain.Unheard, grain.optim[1] })
   end)
end)
