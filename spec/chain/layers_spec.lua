local chains = require "spec.support.chains"
local grain = require "grain"
local chain = grain.chain

describe("Linear", function()
   local layer
   before_each(function()
      layer = chains.linear({ { 1, 2, 3 }, { 4, 5, 6 } }, { 10, 20, 30 })
   end)

   it("has a weight of inputs by outputs, and a bias unless told not to", function()
      local new = chain.Linear(2, 3)
      assert.same({ { 2, 3 }, { 3 } }, { new.weight.shape, new.bias.shape })
      assert.equal("weight", chains.names(chain.Linear(2, 3, { bias = false })))
   end)

   it("maps the last axis, at any rank", function()
      assert.same({ 19, 32, 45 }, layer(grain.tensor({ 1, 2 })):totable())
      assert.same(
         { { { 11, 22, 33 } }, { { 14, 25, 36 } } },
         layer(grain.tensor({ { { 1, 0 } }, { { 0, 1 } } })):totable()
      )
      assert.same({ 0, 3 }, layer(grain.zeros(0, 2)).shape)
   end)

   it("leaves its first result unchanged when called again", function()
      local first = layer(grain.tensor({ 1, 0 }))
      local second = layer(grain.tensor({ 0, 2 }))
      assert.same({ 11, 22, 33 }, first:totable())
      grain.add(first, second):sum():backward()
      assert.same({ 1, 1, 1, 2, 2, 2, 2, 2, 2 }, layer:flat_gradients():totable())
   end)

   it("checks its arguments", function()
      assert.raises("Linear: 'inputs' must be a whole number of at least 1, not 0", chain.Linear, 0, 1)
      assert.raises("'outputs' must be a whole number of at least 1, not nil", chain.Linear, 1)
      assert.raises("unknown option 'bais' (did you mean 'bias'?)", chain.Linear, 1, 1, { bais = false })
      assert.raises("options go in a table, but got false", chain.Linear, 1, 1, false)
   end)
end)

describe("Embedding", function()
   it("looks up ids from 0, and adds the gradients of repeats", function()
      local layer = chain.Embedding(3, 2):set_flat_parameters(grain.arange(6))
      local y = layer(grain.tensor({ { 2, 0, 2 } }, { dtype = "int64" }))
      assert.same({ { { 4, 5 }, { 0, 1 }, { 4, 5 } } }, y:totable())
      y:sum():backward()
      assert.same({ { 1, 1 }, { 0, 0 }, { 2, 2 } }, layer.weight.grad:totable())
   end)

   it("keeps the padding vector at zero", function()
      for _, index in ipairs({ 2, -1 }) do
         local layer = chain.Embedding(3, 1, { padding_index = index, init = "ones" })
         layer(grain.arange(3)):sum():backward()
         assert.close({ 1, 1, 0, 1, 1, 0 }, { layer.weight, layer.weight.grad })
      end
   end)

   it("refuses an id or a padding index outside the table", function()
      assert.raises("outside 0..2", chain.Embedding(3, 2), grain.arange(4))
      assert.raises("padding_index 3 is outside 0..2", chain.Embedding, 3, 2, { padding_index = 3 })
   end)
end)

describe("Dropout", function()
   it("zeroes a share p and scales the rest in training, afresh at each call", function()
      grain.seed(1)
      local layer, x = chain.Dropout(0.75), grain.ones(10000)
      local y = layer(x)
      assert.close(0.75, y:eq(0):sum() / 10000, 0.02)
      assert.equal(10000, y:eq(0):sum():item() + y:eq(4):sum():item())
      assert.is_false(y:equal(layer(x)))
   end)

   it("changes nothing in eval mode", function()
      assert.close({ 1, 1 }, chain.Dropout(0.9):eval()(grain.ones(2)), 0)
   end)

   it("takes a probability, 0.5 by default", function()
      assert.equal(0.5, chain.Dropout().p)
      assert.raises("'p' must be a number from 0 to 1, not 2", chain.Dropout, 2)
   end)
end)

describe("Sequential", function()
   it("runs chains and functions in turn, and names members by position", function()
      local model =
         chain.Sequential({ chains.linear({ { 1, -1 } }), grain.relu, chains.linear({ { 3 }, { 5 } }) })
      assert.close({ 6, 10 }, model(grain.tensor({ { 2 }, { -2 } })))
      assert.equal("1.weight 3.weight", chains.names(model))
      assert.equal(grain.relu, model[2])
   end)

   it("gives all arguments to the first layer, and passes on only first results", function()
      local function count(...)
         return select("#", ...), "more"
      end
      assert.same({ 3 }, { chain.Sequential({ count })(7, 8, 9) })
      assert.same({ 1 }, { chain.Sequential({ count, count })(7, 8, 9) })
   end)

   it("may start empty, grow, and have a layer replaced", function()
      local model = chain.Sequential()
      assert.equal(-4, model(-4))
      assert.equal(2, model:append(math.abs):append(math.sqrt)(-4))
      model[2] = chain.Identity()
      assert.equal(4, model(-4))
   end)

   it("may lose its last layer, but not leave a gap", function()
      local model = chain.Sequential({ math.abs, math.sqrt, math.floor, math.exp })
      model[4] = nil
      assert.equal(2, model(-5))
      model[2] = nil
      assert.raises("Sequential: layer 2 is missing, but later ones are not", model, -5)
      model = chain.Sequential()
      model[2] = math.abs
      assert.raises("Sequential: layer 1 is missing", model, -5)
   end)

   it("refuses what is not a list of layers", function()
      local new = chain.Sequential
      assert.raises("layer 2 must be a chain or a function, not nil", new, { grain.relu, nil, grain.relu })
      assert.raises("layer 1 must be a chain or a function, not a Dropout class", new, { chain.Dropout })
      assert.raises(
         "the layers go in a list, but one is named 'head'",
         new,
         { grain.relu, head = grain.relu }
      )
      assert.raises("'layers' must be a table, not a Linear", new, chain.Linear(1, 1))
      assert.raises("append: 'self' must be a Sequential", new.append, chain.Linear(1, 1), grain.relu)
   end)
end)

describe("Identity", function()
   it("returns its arguments, whatever it was built with", function()
      local x = grain.ones(1)
      local y, state = chain.Identity(64, { eps = 1 })(x, "state")
      assert.equal(x, y)
      assert.equal("state", state)
   end)
end)
