local grain = require "grain"

local loader, split = grain.data.loader, grain.data.split

local function plain(field)
   return grain.is_tensor(field) and field:totable() or field
end

--- The first two fields of each batch of one pass, as tables.
local function pass(data)
   local batches = {}
   for first, second in data:batches() do
      batches[#batches + 1] = { plain(first), plain(second) }
   end
   return batches
end

--- A data set whose samples are what `get` gives.
local function object(size, get)
   return {
      size = function()
         return size
      end,
      get = function(_, i)
         return get(i)
      end,
   }
end

local function sorted(list)
   table.sort(list)
   return list
end

local five, hundred = { grain.arange(5), grain.arange(5) * 10 }, { grain.arange(100), grain.arange(100) }

describe("a loader", function()
   it("serves tensors in order, with a short last batch unless it is dropped", function()
      local data, full = loader(five, { batch_size = 2 }), loader(five, { batch_size = 2, drop_last = true })
      assert.same({ { { 0, 1 }, { 0, 10 } }, { { 2, 3 }, { 20, 30 } }, { { 4 }, { 40 } } }, pass(data))
      assert.same({ 3, 2, 2 }, { data:size(), full:size(), #pass(full) })
      assert.same({}, pass(loader({ grain.zeros(0, 3) }, { shuffle = true })))
   end)

   it("shuffles whole samples, anew for each pass, as the seed says", function()
      local data = loader(hundred, { batch_size = 100, shuffle = true })
      grain.seed(3)
      local first, second = pass(data)[1], pass(data)[1]
      grain.seed(3)
      assert.same(first, pass(data)[1])
      assert.same(first[1], first[2])
      assert.are_not.same(first, second)
      assert.same(hundred[1]:totable(), sorted(first[1]))
   end)

   it("serves copies, through the transform", function()
      local function transform(a, b)
         return b:add_(1), a
      end
      assert.same({ { 1 }, { 0 } }, pass(loader(five, { transform = transform, device = "cpu" }))[1])
      assert.equal(0, five[2]:item(1))
   end)

   it("survives a scope around each batch", function()
      local next_batch = grain.scope(function()
         return loader(five, { shuffle = false }):batches()
      end)
      assert.same({ 0, 1 }, { grain.scope(next_batch):item(), grain.scope(next_batch):item() })
   end)

   it("stacks the samples of an object, counting from 1", function()
      local samples = {
         function(i)
            return grain.tensor({ i, 0 }), i
         end,
         function(i)
            return { grain.tensor({ i, 0 }), i }
         end,
         function(i)
            return { i, 0 }, i
         end,
         function(i)
            return { { i, 0 }, i }
         end,
      }
      for _, get in ipairs(samples) do
         assert.same(
            { { { { 1, 0 }, { 2, 0 } }, { 1, 2 } } },
            pass(loader(object(2, get), { batch_size = 2 }))
         )
      end
   end)

   it("leaves other fields as lists, for the transform", function()
      local data = object(2, function(i)
         return "file" .. i, { id = i }
      end)
      assert.same(
         { { { "file1", "file2" }, { { id = 1 }, { id = 2 } } } },
         pass(loader(data, { batch_size = 2 }))
      )
   end)

   it("asks an object for whole batches, and tells it which comes next", function()
      local calls, dataset = {}, { size = object(6).size }
      for _, method in ipairs({ "batch", "ahead" }) do
         dataset[method] = function(_, positions)
            calls[#calls + 1] = method .. " " .. table.concat(positions, " ")
            return grain.tensor(positions), "names"
         end
      end
      local _, held = split(dataset, 5, { shuffle = false })
      assert.same(
         { { { 2, 3 }, "names" }, { { 4, 5 }, "names" }, { { 6 }, "names" } },
         pass(loader(held, { batch_size = 2 }))
      )
      assert.same({ "batch 2 3", "ahead 4 5", "batch 4 5", "ahead 6", "batch 6" }, calls)
      dataset.batch = function()
         return grain.zeros(3)
      end
      assert.raises("field 1 of batch() is a tensor of shape 3, for 1 samples", pass, loader(dataset))
   end)

   it("explains bad input", function()
      local function rejects(text, size, get)
         assert.raises(text, pass, loader(object(size, get), { batch_size = 2 }))
      end
      rejects(
         "field 1 of get(2) is a tensor of shape 2, but that of get(1) is a tensor of shape 1",
         2,
         grain.zeros
      )
      rejects("get(1) returned 0 values", 2, function() end)
      rejects("size()' must be a whole number", -1, grain.zeros)
      assert.raises("tensor 2 has shape 4 and the first 5", loader, { five[1], grain.zeros(4) })
      assert.raises("a data set is a list of tensors", loader, five[1])
      assert.raises("'batch_size' must be a whole number of at least 1", loader, five, { batch_size = 0 })
      assert.raises("cupu", loader, five, { device = "cupu" })
   end)
end)

describe("split", function()
   it("gives every sample to one side, with its fields together", function()
      local train, held = split(hundred, 0.25)
      assert.same({ { 75 }, { 25 } }, { train[1].shape, held[1].shape })
      assert.is_true(held[1]:equal(held[2]))
      assert.same(hundred[1]:totable(), sorted(grain.cat({ train[1], held[1] }, 1):totable()))
   end)

   it("follows its own seed without drawing from grain's stream, or else grain.seed", function()
      local function held(options)
         return select(2, split(hundred, options))[1]:totable()
      end
      grain.seed(1)
      local seeded, drawn = held({ seed = 7 }), held()
      assert.same(seeded, held({ seed = 7 }))
      assert.are_not.same(seeded, held({ seed = 8 }))
      assert.are_not.same(drawn, held())
      grain.seed(1)
      assert.same(drawn, held())
   end)

   it("holds out each sample about equally often over many seeds", function()
      local counts = { 0, 0, 0, 0, 0 }
      for seed = 1, 1000 do
         local chosen = select(2, split(five, 1, { seed = seed }))[1]:position()
         counts[chosen] = counts[chosen] + 1
      end
      -- Four standard deviations of the binomial distribution.
      assert.close({ 200, 200, 200, 200, 200 }, counts, 0.25)
   end)

   it("divides an object as it divides tensors", function()
      local _, held = split(
         object(100, function(i)
            return i - 1, i - 1
         end),
         30,
         { seed = 2 }
      )
      assert.same(pass(loader(select(2, split(hundred, 30, { seed = 2 })))), pass(loader(held)))
      assert.raises("31 is not a position from 1 to 30", held.get, held, 31)
   end)

   it("takes the end when it does not shuffle", function()
      assert.same({ 30, 40 }, select(2, split(five, 2, { shuffle = false }))[2]:totable())
   end)

   it("explains bad input", function()
      assert.raises("5 of 5 samples for validation leave none", split, five, 5)
      assert.raises("a fraction between 0 and 1, or a count", split, five, 1.5)
   end)
end)
