-- The checks that many functions share. spec/property/ looks for calls that get past them.

local grain = require "grain"
local chain, optim, symbol = grain.chain, grain.optim, grain.symbol

local function nested(depth)
   local nest = {}
   for _ = 1, depth do
      nest = { nest }
   end
   return nest
end

describe("a list among the options", function()
   it("stays as it was when it was checked", function()
      local stride = { 1, 1 }
      local layer = chain.Conv(1, 1, { 1, 1 }, { stride = stride })
      stride[1] = 2
      assert.same({ 1, 1, 4, 4 }, layer(grain.ones(1, 1, 4, 4)).shape)
   end)

   it("does not share its default with another object", function()
      optim.Adam(chain.Linear(1, 1)).betas[1] = 0.5
      assert.same({ 0.9, 0.999 }, optim.Adam(chain.Linear(1, 1)).betas)
   end)
end)

describe("a list of numbers for an op", function()
   it("has no gaps, and may have been filled in any order", function()
      assert.raises("not a list with gaps", grain.zeros, { 2, [5] = 3 })
      assert.same({ 2, 3, 4 }, grain.zeros({ [3] = 4, [2] = 3, [1] = 2 }).shape)
   end)
end)

describe("a method of a chain", function()
   it("refuses a self of another class", function()
      local reset = chain.Linear.reset_parameters
      assert.raises("'self' must be a Linear, not nil", reset)
      assert.raises("'self' must be a Linear, not a ReLU", reset, chain.ReLU())
      assert.raises("'self' must be a class of chain, not a ReLU", grain.Chain.extend, chain.ReLU(), "Mine")
      reset(chain.Linear:extend("Mine")(1, 1))
   end)
end)

describe("a table with a borrowed metatable", function()
   it("is not taken for the object", function()
      local function imitate(object)
         return setmetatable({}, getmetatable(object))
      end
      assert.raises("only looks like a ReLU", imitate(chain.ReLU()), grain.ones(1))
      assert.raises("only looks like a compiled function", imitate(grain.compile(grain.relu)), grain.ones(1))
      assert.raises(
         "only looks like a loader",
         grain.serialize,
         imitate(grain.data.loader({ grain.ones(1) }))
      )
      assert.is_false(symbol.is_symbol(imitate(symbol.variable("x"))))
   end)
end)

describe("a request that Lua cannot hold", function()
   it("is refused in grain's words", function()
      assert.raises("'layers' must be a whole number from 1 to 10000", chain.GRU, 1, 1, { layers = 2 ^ 31 })
      assert.raises("unbind: 7001 pieces are too many", grain.unbind, grain.ones(7001))
      assert.equal(7000, select("#", grain.ones(7000):unbind()))
      assert.raises("nested more than 500 deep", optim.SGD, nested(501))
   end)
end)

describe("an optimizer's list", function()
   local first, second = chain.Linear(1, 1), chain.Linear(1, 1)

   it("holds nothing that would go untrained", function()
      assert.raises(
         "'params[2]' must be a tensor, a chain or a table of those",
         optim.SGD,
         { first, "second" }
      )
      assert.raises("is a group, all must be", optim.SGD, { first, { params = second, lr_scale = 0.1 } })
   end)

   it("may hold a network's functions", function()
      optim.SGD({ first, grain.relu, second })
   end)
end)

describe("an executor", function()
   it("keeps its inputs when a forward pass refuses new ones", function()
      local product = symbol.variable("x"):matmul(symbol.variable("w"))
      local run = product:bind("cpu", { x = grain.ones(1, 2), w = grain.ones(2, 1) })
      assert.raises("matmul", run.forward, run, { x = grain.ones(1, 3) })
      assert.close({ { 2 } }, run:forward()[1])
   end)
end)

describe("a loader's transform", function()
   it("may not leave a gap among the fields", function()
      local function transform(x)
         return x, nil, x
      end
      local loader = grain.data.loader({ grain.ones(1) }, { transform = transform })
      assert.raises("'result 2 of transform' must be a value, not nil", loader:batches())
   end)
end)
