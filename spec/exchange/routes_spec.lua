-- Weights keep their meaning from a chain or a PyTorch file, through tables and formats, to a chain.

local grain = require "grain"
local support = require "spec.exchange.support"
local system = require "spec.support.system"

local chain, fixture, scratch = grain.chain, support.fixture, support.scratch
local new_models = dofile("spec/exchange/models.lua")

local FORMATS = { "h5", "safetensors", "npz" }

describe("weights", function()
   local expected = grain.load(fixture("outputs.npz"))

   local function trained(name)
      local model = new_models()[name]
      model:load(fixture(name .. ".safetensors"))
      return model
   end

   local function saved(value, extension, options)
      grain.save(value, scratch("route." .. extension), options)
      return scratch("route." .. extension)
   end

   --- A new model that loads the file must give PyTorch's outputs.
   local function assert_right(name, path, options)
      local model = new_models()[name]
      model:load(path, options)
      assert.close(expected[name .. ".y"], (model(expected[name .. ".x"])), 1e-5)
   end

   local function map(state, fn)
      local mapped = {}
      for key, x in pairs(state) do
         mapped[key] = fn(x)
      end
      return mapped
   end

   local function parameters_of(model)
      local named = {}
      for key, x in model:named_parameters() do
         named[key] = x
      end
      return named
   end

   for _, name in ipairs({ "square", "listed", "tied", "attention", "flipped" }) do
      it("pass from a chain through any two formats, in either layout: " .. name, function()
         local model = trained(name)
         for _, first in ipairs(FORMATS) do
            for _, layout in ipairs({ "grain", "torch" }) do
               local path = saved(model, first, { layout = layout })
               assert_right(name, path)
               local state = grain.load(path)
               for _, second in ipairs(FORMATS) do
                  assert_right(name, saved(state, second))
               end
            end
         end
      end)
   end

   it("keep their layout through copies, conversions and averages", function()
      local model = trained("square")
      local sources =
         { parameters_of(model), grain.load(saved(model, "h5")), grain.load(fixture("square.safetensors")) }
      for _, state in ipairs(sources) do
         local averaged = map(state, function(x)
            local sum = x:detach():to("float64"):clone():add_(x:detach())
            return grain.zeros(x.shape):copy_(sum / 2)
         end)
         for _, extension in ipairs(FORMATS) do
            assert_right("square", saved(state, extension))
            assert_right("square", saved(averaged, extension))
         end
      end
   end)

   it("keep each its own layout, in nested tables, under new names and side by side", function()
      local ours, theirs =
         grain.load(saved(trained("square"), "h5")), grain.load(fixture("square.safetensors"))
      local path = saved({ run = { ours = ours, theirs = theirs }, epoch = 1 }, "h5")
      assert_right("square", path, { name = "run/theirs" })
      local weight = grain.load(path, { name = "run/theirs/weight" })
      assert_right("square", saved({ weight = weight, bias = ours.bias }, "npz"))
      local flat = { ["a.weight"] = ours.weight, ["b.weight"] = theirs.weight }
      for _, extension in ipairs(FORMATS) do
         local pair = grain.Chain()
         pair.A, pair.B = chain.Linear(4, 4, { bias = false }), chain.Linear(4, 4, { bias = false })
         pair:load(saved(flat, extension), {
            rename = function(key)
               return (key:gsub("^.", string.upper))
            end,
         })
         assert.close({ ours.weight, ours.weight }, { pair.A.weight, pair.B.weight }, 0)
      end
   end)

   it("keep it when they are large, and are loaded into tensors", function()
      local model, copy = chain.Linear(300, 300), chain.Linear(300, 300)
      local state = { weight = grain.zeros(300, 300), bias = grain.zeros(300) }
      grain.deserialize(grain.serialize(model, { layout = "torch" }), { into = state })
      grain.deserialize(grain.serialize(state), { into = copy })
      assert.is_true(model.weight:equal(copy.weight))
   end)

   it("are not converted twice when the script has transposed them", function()
      local theirs, ours = grain.load(fixture("square.safetensors")), parameters_of(trained("square"))
      theirs.weight, ours.weight = theirs.weight:t():contiguous(), ours.weight:t()
      assert_right("square", saved(theirs, "h5"))
      assert_right("square", saved(ours, "safetensors"))
   end)

   it("keep their layout through pruning", function()
      local pruned = map(parameters_of(trained("square")), function(x)
         return x:masked_fill(x:abs():lt(1e-9), 0)
      end)
      assert_right("square", saved(pruned, "safetensors"))
   end)

   it("do not count as converted because a neighbour was transposed", function()
      local function new_model()
         local model = grain.Chain()
         model.embed, model.hidden = chain.Embedding(5, 3), chain.Linear(3, 3)
         model.head = chain.Linear(3, 5, { bias = false })
         return model
      end
      local model, copy = new_model(), new_model()
      local tied = parameters_of(model)
      tied["head.weight"] = model.embed.weight:t()
      copy:load(saved(tied, "safetensors"))
      assert.close(
         { model.hidden.weight, model.embed.weight:t() },
         { copy.hidden.weight, copy.head.weight },
         0
      )

      local converted = parameters_of(model)
      converted["hidden.weight"], converted["head.weight"] = model.hidden.weight:t(), model.head.weight:t()
      copy:load(saved(converted, "safetensors"))
      assert.close({ model.hidden.weight, model.head.weight }, { copy.hidden.weight, copy.head.weight }, 0)

      local square = parameters_of(trained("square"))
      square.extra = square.weight:t()
      assert.raises("fits both", assert_right, "square", saved(square, "safetensors"), { strict = false })
   end)

   it("that were rearranged take the one layout that fits, and raise if both do", function()
      local function stacked(x)
         return grain.stack({ x, x }):mean(1)
      end
      assert_right("linear", saved(map(parameters_of(trained("linear")), stacked), "safetensors"))
      assert_right("linear", saved(map(grain.load(fixture("linear.safetensors")), stacked), "h5"))
      local path = saved(map(parameters_of(trained("square")), stacked), "safetensors")
      assert.raises("weight was saved from a plain table, and fits both", assert_right, "square", path)
      assert_right("square", path, { layout = "grain" })
   end)

   it("have the format's layout in a file that records none, unless the option names one", function()
      local function by_hand(x)
         return grain.tensor(x:totable())
      end
      local theirs = map(grain.load(fixture("square.safetensors")), by_hand)
      assert_right("square", saved(theirs, "safetensors"))
      assert_right("square", saved(map(parameters_of(trained("square")), by_hand), "npz"))
      local declared = grain.load(saved(theirs, "npz"), { layout = "torch" })
      assert_right("square", saved(declared, "h5"))
   end)

   it("are refused where only their chain could convert them", function()
      local ours = parameters_of(trained("square"))
      assert.raises("only a chain can convert it", saved, ours, "safetensors", { layout = "torch" })
      assert.raises("only its chain can tell", grain.load, fixture("square.safetensors"), { into = ours })
   end)

   it("are refused in a layout that grain does not know", function()
      local bytes = system.read(saved(trained("square"), "safetensors")):gsub('"torch"', '"keras"')
      assert.raises("it records the layout", support.load, bytes)
   end)
end)
