-- The kernels that walk strided operands, against loops in Lua, on random and ragged layouts.

local grain = require "grain"
local kernels = require "spec.support.kernels"
local layouts = require "spec.support.layouts"
local pick, random = layouts.pick, math.random

local DTYPES =
   { "float32", "float32", "float32", "float64", "float16", "bfloat16", "int64", "int16", "uint8" }
local INF, NAN = math.huge, 0 / 0

local function small()
   return random(0, 11)
end

--- Small whole numbers, which tie often, and in some tensors a few that are not finite.
local function awkward(dtype, count)
   local special = dtype:find("float") and random(3) == 1
   return function()
      return special and random(count) <= 2 and pick({ INF, -INF, NAN }) or small()
   end
end

--- Runs `fn(shape, dtype, axis, count)`. Some cases are large enough to be shared among threads.
local function on_shapes(cases, fn)
   for case = 1, cases do
      grain.set_threads(random(1, 5))
      local shape, count = layouts.shape(random(1, 4), case % 6 == 0 and 70000 or 5000)
      fn(shape, pick(DTYPES), random(#shape), count)
   end
end

local function map(list, fn)
   local results = {}
   for i, value in ipairs(list) do
      results[i] = fn(value)
   end
   return results
end

--- A shape that broadcasts to this one.
local function narrowed(shape)
   return map(shape, function(size)
      return random(2) == 1 and 1 or size
   end)
end

--- The indices of a stable sort, from 0, with NaN largest.
local function order_of(line, descending)
   local order = {}
   for i = 1, #line do
      order[i] = i - 1
   end
   table.sort(order, function(i, j)
      local a, b = line[i + 1], line[j + 1]
      if a == b or (a ~= a and b ~= b) then
         return i < j
      end
      return (b ~= b or a < b) ~= descending
   end)
   return order
end

--- The same indices, with one that is far out of range after each.
local function spaced(index)
   return grain.stack({ index, index:full_like(-2 ^ 40) }, 2):select(2, 1)
end

local function running_sums(line)
   local sum = 0
   return map(line, function(value)
      sum = sum + value
      return sum
   end)
end

describe("#kernels on any layout,", function()
   kernels.seeded(5)

   it("copies, conversions and flips move each element", function()
      on_shapes(150, function(shape, dtype, axis)
         local x, values = layouts.tensor(shape, small, dtype)
         local target = layouts.tensor(shape, small, random(2) == 1 and dtype or pick(DTYPES))
         assert.close(values, x:contiguous(), 0)
         assert.close(values, target:copy_(x), 0)
         local flipped = {}
         layouts.each(shape, function(place, n)
            flipped[n] = values[layouts.position(shape, place, axis, shape[axis] - 1 - place[axis])]
         end)
         assert.close(flipped, x:flip(axis), 0)
      end)
   end)

   it("a copy writes nothing outside its view", function()
      for _, dtype in ipairs({ "uint8", "int16", "float32", "float64" }) do
         for width = 1, 70 do
            local frame = grain.zeros({ 5, width + 2 }, { dtype = dtype })
            local inside = frame:narrow(2, 2, width)
            for _, source in ipairs({ grain.ones(5, width), grain.ones(5, 1), grain.ones(width, 5):t() }) do
               inside:copy_(source:to(dtype))
               assert.equal(5 * width, frame:sum():item())
            end
         end
      end
   end)

   it("operands broadcast along any axes", function()
      on_shapes(150, function(shape, dtype)
         local narrow = narrowed(shape)
         local x, xs = layouts.tensor(shape, small, dtype)
         local y, ys = layouts.tensor(narrow, small, pick(DTYPES))
         local products, spread = {}, {}
         layouts.each(shape, function(place, n)
            spread[n] = ys[layouts.position(narrow, place)]
            products[n] = xs[n] * spread[n]
         end)
         assert.close(products, y * x, 0)
         assert.close(products, x:mul_(y:to(dtype)), 0)
         assert.close(spread, x:copy_(y), 0)
      end)
   end)

   it("three operands each keep to a layout of their own", function()
      on_shapes(100, function(shape, dtype)
         local shapes, operands, values, expected = { shape, shape, narrowed(shape) }, {}, {}, {}
         table.insert(shapes, random(3), table.remove(shapes))
         for i = 1, 3 do
            operands[i], values[i] = layouts.tensor(shapes[i], small, dtype)
         end
         layouts.each(shape, function(place, n)
            local function at(i)
               return values[i][layouts.position(shapes[i], place)]
            end
            expected[n] = math.min(math.max(at(1), at(2)), at(3))
         end)
         assert.close(expected, grain.clamp(unpack(operands)), 0)
      end)
   end)

   it("reductions, extremes and running sums follow each axis", function()
      on_shapes(240, function(shape, dtype, axis, count)
         local x, values = layouts.tensor(shape, awkward(dtype, count), dtype)
         local lines, expected = layouts.lines(shape, values, axis), { {}, {}, {}, {}, {}, {} }
         local scans, sums, tops, top_places, bottoms, bottom_places = unpack(expected)
         for n, line in ipairs(lines) do
            scans[n], top_places[n] = running_sums(line), order_of(line, true)[1]
            sums[n], tops[n] = scans[n][#line], line[top_places[n] + 1]
            bottom_places[n] = tops[n] ~= tops[n] and top_places[n] or order_of(line, false)[1]
            bottoms[n] = line[bottom_places[n] + 1]
         end
         assert.close(tops, x:max(axis), 0)
         assert.close(bottoms, x:min(axis), 0)
         assert.close(top_places, x:argmax(axis), 0)
         assert.close(bottom_places, x:argmin(axis), 0)
         x = dtype:find("float16") and x:to("float32") or x -- or the results would be rounded
         assert.close(sums, x:sum(axis), 0)
         assert.close(scans, x:cumsum(axis):movedim(axis, -1), 0)
      end)
   end)

   it("running products follow each axis", function()
      on_shapes(40, function(shape, _, axis)
         local x, values = layouts.tensor(shape, function()
            return pick({ 1, -1, -1 })
         end, pick({ "float32", "float64", "int64" }))
         local expected = map(layouts.lines(shape, values, axis), function(line)
            local product = 1
            return map(line, function(value)
               product = product * value
               return product
            end)
         end)
         assert.close(expected, x:cumprod(axis):movedim(axis, -1), 0)
      end)
   end)

   it("a search finds the one odd value of a long line, wherever it lies", function()
      for _, dtype in ipairs({ "float32", "float64", "float16" }) do
         for _, place in ipairs({ 1, 1024, 1025, 2600 }) do
            local x, at = grain.zeros({ 2600 }, { dtype = dtype }), "at position " .. place
            x[place] = 2.5
            local twice = grain.stack({ x, x }, 2)
            assert.close(
               grain.full({ 6 }, place - 1):totable(),
               { x:argmax(), (-x):argmin(), x:to("int16"):argmax(), twice:argmax(1), (select(2, x:topk(1))) },
               0
            )
            assert.raises("2.5 (" .. at .. ")", grain.bernoulli, x)
            assert.raises("2.5 " .. at .. " ", grain.index_select, x, 1, x)
            x[place] = NAN
            assert.raises("NaN " .. at, grain.histogram, x)
         end
      end
   end)

   it("gather and scatter follow each index, the last of equals winning", function()
      on_shapes(180, function(shape, dtype, axis)
         local sizes, distinct, rows = { unpack(shape) }, {}, random(2) == 1
         sizes[axis] = random(1, math.min(2 * shape[axis], 40))
         for i, size in ipairs(shape) do
            distinct[i] = rows and i ~= axis and 1 or size
         end
         local index, indices = layouts.tensor(distinct, function()
            return random(sizes[axis]) - 1
         end, "int64")
         local x, xs = layouts.tensor(sizes, small, dtype)
         local source, sources = layouts.tensor(shape, small, dtype)
         local gathered, written, added = {}, map(xs, tonumber), map(xs, tonumber)
         layouts.each(shape, function(place, n)
            local at = layouts.position(sizes, place, axis, indices[layouts.position(distinct, place)])
            gathered[n], written[at], added[at] = xs[at], sources[n], added[at] + sources[n]
         end)
         index = index:expand(shape)
         assert.close(gathered, x:gather(axis, index), 0)
         assert.close(written, x:scatter(axis, index, source), 0)
         assert.close(
            added,
            x:to(pick({ "float32", "float64", "int64" })):scatter_add(axis, index, source),
            0
         )
      end)
   end)

   it("index_select takes stretches of evenly spaced columns from many rows", function()
      for _ = 1, 40 do
         local shape, columns, expected = { random(30, 150), 40 }, {}, {}
         local x, values = layouts.tensor(shape, small, pick(DTYPES))
         for _ = 1, random(5) do
            local first, spacing = random(0, 39), random(-2, 2)
            for i = 0, random(0, 20) do
               columns[#columns + 1] = (first + i * spacing) % 40
            end
         end
         layouts.each({ shape[1], #columns }, function(place, n)
            expected[n] = values[layouts.position(shape, place, 2, columns[place[2] + 1])]
         end)
         local index = grain.tensor(columns, { dtype = "int64" })
         assert.close(expected, x:index_select(2, index), 0)
         assert.close(expected, x:gather(2, spaced(index):expand(shape[1], -1)), 0)
      end
   end)

   it("the first bad index in row-major order is the one reported", function()
      grain.set_threads(3)
      local index = grain.zeros({ 300, 200 }, { dtype = "int64" }):t()
      index[{ 150, 7 }], index[{ 151, 2 }] = 300, -1
      assert.raises("300 at position " .. 149 * 300 + 7, grain.gather, grain.ones(200, 300), 2, index)
   end)

   it("a bad index is found wherever it lies, and what lies between indices is not read", function()
      local x = grain.ones(3)
      for place = 1, 40 do
         local index = spaced(grain.zeros({ 40 }, { dtype = "int64" }))
         assert.equal(40, x:gather(1, index):sum():item())
         index[place] = pick({ -1, 3 })
         for _, layout in ipairs({ index, index:contiguous() }) do
            assert.raises(("at position %d "):format(place), grain.gather, x, 1, layout)
            assert.raises(("at position %d "):format(place), grain.scatter, x, 1, layout, 0)
         end
      end
   end)

   it("sort and topk are stable, whatever bits the keys differ in", function()
      on_shapes(120, function(shape, dtype, axis, count)
         local draw, descending, k = awkward(dtype, count), random(2) == 1, random(shape[axis])
         if random(2) == 1 then
            local scale
            dtype, scale = unpack(pick({ { "float32", 2 ^ -20 }, { "float64", math.pi }, { "int64", 3e11 } }))
            draw = function()
               return random(-1e4, 1e4) * scale
            end
         end
         local x, values = layouts.tensor(shape, draw, dtype)
         local orders = map(layouts.lines(shape, values, axis), function(line)
            return order_of(line, descending)
         end)
         assert.close(orders, x:argsort(axis, descending):movedim(axis, -1), 0)
         k = random(2) == 1 and math.min(k, 5) or k
         local leading = map(orders, function(order)
            return { unpack(order, 1, k) }
         end)
         assert.close(leading, select(2, x:topk(k, axis, descending)):movedim(axis, -1), 0)
      end)
   end)
end)
