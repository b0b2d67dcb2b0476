local chains = require "spec.support.chains"
local grain = require "grain"
local Linear, MLP, holder, names = grain.chain.Linear, chains.MLP, chains.holder, chains.names

local function parameter(...)
   return grain.parameter(grain.tensor({ ... }))
end

describe("a chain's members", function()
   it("are named in the order of assignment, and only by the structure", function()
      for _ = 1, 2 do
         assert.equal("fc1.weight fc1.bias fc2.weight fc2.bias fc3.weight fc3.bias", names(MLP()))
      end
      assert.equal(
         "z a.weight a.bias m",
         names(holder("z", parameter(1), "a", Linear(1, 1), "m", parameter(2)))
      )
   end)

   it("are listed by parameters() in that order", function()
      local model = MLP()
      local list, i = model:parameters(), 0
      for _, p in model:named_parameters() do
         i = i + 1
         assert.equal(p, list[i])
      end
      assert.same({ 6, 6 }, { i, #list })
      assert.equal(model.fc2.bias, list[4])
   end)

   it("keep their place when replaced, and leave when set to nil", function()
      local model = MLP()
      model.fc1, model.fc2 = Linear(3, 4, { bias = false }), nil
      assert.equal("fc1.weight fc3.weight fc3.bias", names(model))
   end)

   it("are found in a list that is filled later", function()
      local model = holder("blocks", {}, "last", parameter(1))
      assert.equal("last", names(model))
      model.blocks[1], model.blocks[2] = Linear(1, 1), { parameter(1) }
      assert.equal("blocks.1.weight blocks.1.bias blocks.2.1 last", names(model))
   end)

   it("go by position and then by sorted key inside a table", function()
      local list = { b = parameter(1), a = parameter(1), [10] = parameter(1), [9] = parameter(1) }
      assert.equal("t.9 t.10 t.a t.b", names(holder("t", list)))
   end)

   it("are parameters or buffers only when marked so", function()
      local loose = grain.ones({ 1 }, { requires_grad = true })
      local model = holder("p", parameter(1), "b", grain.buffer(grain.ones(1)), "loose", loose, "n", 3)
      assert.same({ "p", "b" }, { names(model), names(model, "named_buffers") })
      assert.same({ true, false }, { model.p.requires_grad, model.b.requires_grad })
      assert.raises("only a floating-point tensor", grain.parameter, grain.arange(3))
      assert.raises("parameter: 'x' must be a tensor, not a table", grain.parameter, { 1 })
   end)

   it("include the buffers as a list, and the chains by name", function()
      local inner = Linear(1, 1)
      local model = holder("a", holder("b", inner), "again", inner, "mean", grain.buffer(grain.ones(1)))
      assert.same({ 1, true }, { #model:buffers(), model:buffers()[1] == model.mean })
      assert.equal(" a a.b", names(model, "named_chains"))
   end)

   it("appear once when held twice, and a cycle is not followed", function()
      local layer = Linear(1, 1)
      local model = holder("a", layer, "b", layer, "list", {})
      model.me, model.list[1], layer.owner = model, model.list, model
      assert.equal("a.weight a.bias", names(model))
   end)

   it("cannot share a name", function()
      local model = holder("a", Linear(1, 1), "a.bias", parameter(1))
      assert.raises("both named 'a.bias'", model.parameters, model)
   end)

   it("refuse a plain tensor in place of a parameter", function()
      local layer = Linear(1, 1)
      local weight = layer.weight
      assert.raises("Linear: 'weight' is a parameter; assign grain.parameter(x)", function()
         layer.weight = grain.ones(1, 1)
      end)
      assert.equal(weight, layer.weight)
   end)

   it("stay buffers when assigned a plain tensor", function()
      local model = holder("mean", grain.buffer(grain.ones(1)))
      model.mean = model.mean + parameter(2)
      assert.equal("mean", names(model, "named_buffers"))
      assert.close({ 3 }, model.mean)
      assert.is_false(model.mean.requires_grad)
   end)

   it("may be false, but are named only by strings and numbers", function()
      assert.is_false(holder("flag", false).flag)
      assert.raises("a field is named by a string or a number, not a table", holder, {}, 1)
      assert.raises("a field is named by a string or a number, not nan", holder, 0 / 0, 1)
   end)

   it("outlive the scope that made them", function()
      local model = holder()
      grain.scope(function()
         model.layer, model.cache = chains.linear({ { 2 } }), { grain.ones(1) * 3 }
      end)
      assert.close({ 6 }, model.layer(model.cache[1]))
   end)
end)

describe("a class of chains", function()
   it("inherits methods, and may call its parent's", function()
      local Scaled = Linear:extend("Scaled")
      function Scaled:init(scale)
         Linear.init(self, 1, 1, { init = "ones", bias_init = "ones" })
         self.scale = parameter(scale)
      end
      function Scaled:forward(x)
         return Scaled.super.forward(self, x) * self.scale
      end
      local model = Scaled:extend("Child")(3)
      assert.close({ 15 }, model(grain.tensor({ 4 })))
      assert.equal("weight bias scale", names(model))
      assert.close({ 5 }, Linear.forward(model, grain.tensor({ 4 })))
      assert.matches("^Child%(", tostring(model))
   end)

   it("passes on every argument and result, nil too", function()
      local Swap = grain.Chain:extend("Swap")
      function Swap.forward(_, a, b, c)
         return c, b, a
      end
      assert.same({ 3, nil, 1 }, { Swap()(1, nil, 3) })
      assert.equal(3, select("#", Swap()()))
   end)

   it("explains a missing name, forward or colon", function()
      assert.raises("extend: 'name' must be a string", grain.Chain.extend, grain.Chain)
      assert.raises("Holder: this class defines no forward method", holder())
      local methods = "parameters named_parameters named_buffers zero_grad reset_parameters train to clone "
         .. "freeze unfreeze summary on_forward flat_parameters flat_gradients set_flat_parameters"
      for method in methods:gmatch("%S+") do
         assert.raises(method .. ": 'self' must be a chain, not nil", MLP()[method])
      end
   end)
end)

describe("reset_parameters", function()
   it("draws what a new model would, into the same parameters", function()
      grain.seed(4)
      local fresh, model = MLP(), MLP()
      local weight = model.fc1.weight
      grain.seed(4)
      assert.close(fresh:parameters(), model:reset_parameters():parameters(), 0)
      assert.equal(weight, model.fc1.weight)
   end)

   it("lets a class overrule the layers inside it", function()
      local Block = MLP:extend("Block")
      function Block:reset_parameters()
         grain.init.zeros(self.fc3.bias)
      end
      local model = holder("blocks", { Block() })
      local before = model.blocks[1].fc1.weight:clone()
      model:reset_parameters()
      assert.close({ 0, 0 }, model.blocks[1].fc3.bias, 0)
      assert.is_false(before:equal(model.blocks[1].fc1.weight))
   end)
end)

describe("a chain's gradients", function()
   it("add up until zero_grad", function()
      local layer = chains.linear({ { 1 }, { 1 } }, { 0 })
      for _ = 1, 2 do
         layer(grain.tensor({ 3, 4 })):backward()
      end
      assert.close({ 6, 8, 2 }, layer:flat_gradients())
      assert.is_nil(layer:zero_grad().weight.grad)
   end)

   it("can be assigned, as a copy that backward adds to and an optimizer uses", function()
      local layer, given = chains.linear({ { 1 } }), grain.tensor({ { 10 } }, { dtype = "float64" })
      layer.weight.grad = given
      layer(grain.tensor({ 3 })):backward()
      assert.equal("float32", layer.weight.grad.dtype)
      grain.optim.SGD(layer, { lr = 0.5 }):step()
      assert.close({ 10, 13, -5.5 }, { given, layer.weight.grad, layer.weight })
      layer.weight.grad = nil
      assert.is_nil(layer.weight.grad)
      assert.raises("shape 2 does not match the tensor's, 1x1", function()
         layer.weight.grad = grain.ones(2)
      end)
   end)

   it("pass gradcheck, which leaves the chain alone", function()
      local model = MLP()
      assert.is_true(grain.gradcheck(model, { grain.randn(2, 3) }))
      assert.equal("float32", model.fc1.weight.dtype)
      assert.is_nil(model.fc1.weight.grad)
   end)

   it("fail gradcheck, by name, when one is cut", function()
      local Cut = Linear:extend("Cut")
      function Cut:forward(x)
         return grain.linear(x, self.weight, self.bias:detach())
      end
      assert.raises(
         "of bias, backward gives 0 but differences give 1",
         grain.gradcheck,
         Cut(2, 1),
         { grain.ones(2) }
      )
   end)
end)

describe("flat parameters", function()
   local model
   before_each(function()
      local turned = grain.parameter(grain.tensor({ { 7, 9 }, { 8, 10 } }):t())
      local layer = chains.linear({ { 1, 2 }, { 3, 4 } }, { 5, 6 })
      model = holder("fc", layer, "skipped", grain.buffer(grain.ones(2)), "turned", turned)
   end)

   it("are a row-major copy, outside the graph", function()
      local flat = model:flat_parameters()
      assert.same({ 1, 2, 3, 4, 5, 6, 7, 8, 9, 10 }, flat:totable())
      assert.is_false(flat.requires_grad)
      local single = holder("p", parameter(1, 2))
      single.p.grad = grain.ones(2)
      single:flat_parameters():zero_()
      single:flat_gradients():zero_()
      assert.close({ 1, 2, 1, 1 }, { single.p, single.p.grad })
   end)

   it("have zeros for a missing gradient", function()
      model.fc(grain.tensor({ 2, 3 })):sum():backward()
      assert.same({ 2, 2, 3, 3, 1, 1, 0, 0, 0, 0 }, model:flat_gradients():totable())
   end)

   it("are set by copying, each keeping its identity and dtype", function()
      local weight, values = model.fc.weight, grain.arange(10):to("float64")
      assert.equal(model, model:set_flat_parameters(values))
      values:zero_()
      assert.equal(weight, model.fc.weight)
      assert.same({ "float32", true }, { weight.dtype, weight.requires_grad })
      assert.same({ { 0, 1 }, { 2, 3 } }, weight:totable())
      assert.same({ { 6, 7 }, { 8, 9 } }, model.turned:totable())
   end)

   it("take in scalars, empty tensors, mixed dtypes and no parameters", function()
      local scalar = grain.parameter(grain.tensor(0.1, { dtype = "float64" }))
      local odd = holder("a", parameter(1), "none", grain.parameter(grain.zeros(0, 2)), "s", scalar)
      assert.same({ 2, 0.2 }, odd:set_flat_parameters(odd:flat_parameters() * 2):flat_parameters():totable())
      assert.same({ 0 }, holder():set_flat_parameters(grain.zeros(0)):flat_gradients().shape)
   end)

   it("refuse a vector of another shape, and change nothing", function()
      local set = model.set_flat_parameters
      assert.raises("expected a vector of 10 elements, but got shape 9", set, model, grain.zeros(9))
      assert.raises("but got shape 2x5", set, model, grain.zeros(2, 5))
      assert.raises("'vector' must be a tensor", set, model, { 1 })
      assert.equal(55, model:flat_parameters():sum():item())
   end)
end)
