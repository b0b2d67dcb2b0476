-- Batches of sequences: padding, `collate` and grouping by length.

local grain = require "grain"
local system = require "spec.support.system"

local loader, pad_sequence = grain.data.loader, grain.pad_sequence

local function tables_of(x, mask)
   return { x:totable(), mask:to("int64"):totable() }
end

describe("pad_sequence", function()
   it("pads on either side, to a multiple, and gives the mask", function()
      local rows = { { 5, 6, 7 }, {}, { 8 } }
      assert.same(
         { { { 5, 6, 7 }, { 0, 0, 0 }, { 8, 0, 0 } }, { { 1, 1, 1 }, { 0, 0, 0 }, { 1, 0, 0 } } },
         tables_of(pad_sequence(rows))
      )
      local ids, mask = pad_sequence(rows, { padding_side = "left", padding_value = -1, multiple_of = 2 })
      assert.same({ { -1, 5, 6, 7 }, { -1, -1, -1, -1 }, { -1, -1, -1, 8 } }, ids:totable())
      assert.close(ids:ne(-1), mask, 0)
      assert.same({ "int64", "bool" }, { ids.dtype, mask.dtype })
      assert.same({ 2, 0 }, pad_sequence({ {}, {} }).shape)
      assert.equal(2 ^ 40 + 1, pad_sequence({ { 2 ^ 40 + 1 } }):item())
      assert.equal(0.5, pad_sequence({ { 0.5 } }, { dtype = "float32" }):item())
   end)

   it("keeps further axes and the dtype, and passes gradients", function()
      local a = grain.tensor({ { 1, 2 } }, { dtype = "float64", requires_grad = true })
      local x, mask = pad_sequence({ a, grain.ones(2, 2):to("float64"):t() }, { padding_value = -math.huge })
      assert.same({ { { 1, 2 }, { -math.huge, -math.huge } }, { { 1, 1 }, { 1, 1 } } }, x:totable())
      assert.same({ "float64", { 2, 2 } }, { x.dtype, mask.shape })
      x:exp():sum():backward()
      assert.close({ { math.exp(1), math.exp(2) } }, a.grad, 1e-12)
   end)

   it("refuses what it cannot join", function()
      assert.raises("with at least one", pad_sequence, {})
      assert.raises("sequence 1 is a scalar", pad_sequence, { grain.tensor(1) })
      assert.raises("sequence 2 is not all whole numbers", pad_sequence, { { 1 }, { 0.5 } })
      assert.raises("sequence 2: expected a number", pad_sequence, { { 1 }, { "a" } })
      assert.raises("2 is float32 of shape Lx3 on cpu", pad_sequence, { grain.ones(1, 2), grain.ones(1, 3) })
      assert.raises(
         "int64 cannot hold the padding_value 0.5",
         pad_sequence,
         { { 1 } },
         { padding_value = 0.5 }
      )
      assert.raises("-100", pad_sequence, { { 1 } }, { padding_value = -100, dtype = "uint8" })
   end)
end)

local function length_of(i)
   return 1 + i * 37 % 50
end

local SAMPLES = {}
for i = 1, 203 do
   SAMPLES[i] = { id = i, text = ("x"):rep(length_of(i)) }
end

local function ids_of(samples)
   local ids = {}
   for i, sample in ipairs(samples) do
      ids[i] = sample.id
   end
   return ids
end

local function grouped(options)
   return loader(
      SAMPLES,
      require("grain.core.check").merge({
         batch_size = 4,
         shuffle = true,
         collate = ids_of,
         group_by_length = function(sample)
            return #sample.text
         end,
      }, options)
   )
end

local function pass(data)
   local batches = {}
   for batch in data:batches() do
      batches[#batches + 1] = batch
   end
   return batches
end

--- The share of a pass's padded batches that is padding, and the set of its samples.
local function survey(batches)
   local real, padded, seen = 0, 0, {}
   for _, ids in ipairs(batches) do
      local longest = 0
      for _, id in ipairs(ids) do
         assert.is_nil(seen[id])
         seen[id], real, longest = true, real + length_of(id), math.max(longest, length_of(id))
      end
      padded = padded + longest * #ids
   end
   return 1 - real / padded, seen
end

describe("a loader with collate", function()
   it("takes a list of tensors as samples, and serves all the results", function()
      local data = loader(
         { grain.ones(1), grain.ones(3), grain.ones(2) },
         { batch_size = 2, collate = pad_sequence }
      )
      local next_batch = data:batches()
      assert.same({ { { 1, 0, 0 }, { 1, 1, 1 } }, { { 1, 0, 0 }, { 1, 1, 1 } } }, tables_of(next_batch()))
      assert.same({ { { 1, 1 } }, { { 1, 1 } } }, tables_of(next_batch()))
      assert.same({ 2 }, { data:size(), next_batch() })
   end)

   it("gives it what an object's get returns, and serves named fields", function()
      local object = {
         size = function()
            return 2
         end,
         get = function(_, i)
            return "text", i
         end,
      }
      local batch = loader(object, {
         batch_size = 2,
         device = "cpu",
         collate = function(samples)
            return { samples = samples, inputs = { ids = grain.ones(2) } }
         end,
      }):batches()()
      assert.same({ { "text", 1 }, { "text", 2 } }, batch.samples)
      assert.same({ 1, 1 }, batch.inputs.ids:totable())
   end)

   it("can have its list split", function()
      local train, held = grain.data.split(SAMPLES, 3, { shuffle = false })
      assert.same({ 200, { 201, 202, 203 } }, { #train, ids_of(held) })
   end)

   it("names what is wrong", function()
      assert.raises("for a list of samples, give 'collate'", loader, SAMPLES)
      assert.raises("result 1 of collate", pass, loader(SAMPLES, { collate = function() end }))
      assert.raises("has no get(i)", loader, { size = print, batch = print }, { collate = ids_of })
      assert.raises("make 'group_by_length' a function", grouped, { group_by_length = true })
      assert.raises("lists 2 lengths, but there are 203", grouped, { group_by_length = { 1, 2 } })
      assert.raises("'the length of sample 1' must be a number", grouped, { group_by_length = tostring })
   end)
end)

describe("group_by_length", function()
   it("serves each sample once, with little padding, in other batches each epoch", function()
      grain.seed(1)
      local data = grouped()
      local first, second = pass(data), pass(data)
      local padding, seen = survey(first)
      assert.same({ 51, 203, 3 }, { #first, #seen, #first[51] })
      assert.is_true(padding < 0.1 and survey(pass(grouped({ group_by_length = false }))) > 0.3)
      local known, repeats, falls = {}, 0, 0
      for i = 1, 50 do
         known[table.concat(first[i], " ")] = true
         falls = falls + (length_of(first[i + 1][1]) <= length_of(first[i][1]) and 1 or 0)
      end
      for _, ids in ipairs(second) do
         repeats = repeats + (known[table.concat(ids, " ")] and 1 or 0)
      end
      assert.is_true(repeats < 5 and falls > 15 and falls < 35)
   end)

   it("does not drop the shortest samples in particular", function()
      grain.seed(1)
      local data, longest_dropped = grouped({ drop_last = true }), 0
      for _ = 1, 3 do
         local _, seen = survey(pass(data))
         for id = 1, #SAMPLES do
            longest_dropped = math.max(longest_dropped, seen[id] and 0 or length_of(id))
         end
      end
      assert.is_true(longest_dropped > 25)
   end)

   it("sorts unshuffled samples, by their own lengths or by a list", function()
      local words = { "bb", "a", "dddd", "cc", "eee" }
      local options = { batch_size = 2, collate = table.concat, group_by_length = true }
      assert.same({ "ddddeee", "bbcc", "a" }, pass(loader(words, options)))
      options.group_by_length = { 1, 2, 3, 4, 5 }
      assert.same({ "eeecc", "dddda", "bb" }, pass(loader(words, options)))
      assert.same({}, pass(loader({}, { collate = table.concat, group_by_length = true, shuffle = true })))
   end)

   it("resumes in the middle of a pass, unless the grouping has changed", function()
      local data, path = grouped(), system.folder() .. "/loader.h5"
      local next_batch, rest = data:batches(), {}
      next_batch()
      grain.save({ data = data }, path)
      for ids in next_batch do
         rest[#rest + 1] = ids
      end
      local other = grouped()
      grain.load(path, { into = { data = other } })
      assert.same(rest, pass(other))
      local function by_id(sample)
         return sample.id
      end
      for _, option in ipairs({ false, by_id }) do
         local into = { data = grouped({ group_by_length = option }) }
         assert.raises("group_by_length, or the lengths", grain.load, path, { into = into })
      end
   end)
end)
