local grain = require "grain"
local system = require "spec.support.system"
local symbol, tensor = grain.symbol, grain.tensor

local FORMAT1 = system.read("spec/symbol/format1.json")

--- The committed file with one piece replaced.
local function edited(old, new)
   local first, last = FORMAT1:find(old, 1, true)
   return FORMAT1:sub(1, first - 1) .. new .. FORMAT1:sub(last + 1)
end

describe("a symbol's JSON", function()
   it("of y[{ i, j }] = x[{ j, i }], where y is a copy of x, still opens", function()
      local inputs = { x = tensor({ { 1, 2 }, { 3, 4 } }), i = tensor({ 0 }), j = tensor({ 1 }) }
      local net = symbol.from_json(system.read("spec/symbol/subscripts1.json"))
      assert.close({ 1, 3, 3, 4 }, net:bind("cpu", inputs):forward())
   end)

   it("of format 1 still opens", function()
      local net = symbol.from_json(FORMAT1)
      assert.same({ "sorted.1", "sorted.2", "slope" }, net:list_outputs())
      assert.same({ unit = "m", lr = 0.5 }, net:internals():output("x"):attr())
      local run = net:simple_bind("cpu", { x = { 1, 3 } })
      assert.close({ -math.huge, 13, 1, 0, 4, 4, 4 }, run:forward({ x = tensor({ { 1, 2, 3 } }) }))
      assert.close({ -math.huge, 1 }, run:forward(nil, { train = true })[1])
      assert.equal(net:to_json(), symbol.from_json(net:to_json()):to_json())
   end)

   it("keeps every number and string exactly", function()
      local x, outputs = symbol.variable('é"\\\n'), {}
      local numbers = { 0 / 0, math.huge, -math.huge, 0.1, 2 ^ -1000, 2 ^ 53 + 2, 1e308 }
      for i, number in ipairs(numbers) do
         outputs[i] = (x * number):set_attr("number", number)
      end
      outputs[#outputs + 1] = 1 / (x * (-1 / math.huge))
      local net = symbol.from_json(symbol.group(outputs):to_json())
      assert.same({ 'é"\\\n' }, net:list_inputs())
      assert.equal(math.huge, net:output(2):attr("number"))
      numbers[#numbers + 1] = -math.huge
      assert.close(numbers, net:bind("cpu", { tensor(1, { dtype = "float64" }) }):forward(), 0)
      local garbled = symbol.variable("\255")
      assert.raises("not UTF-8", garbled.to_json, garbled)
   end)

   it("can be built on, without a clash of names", function()
      local net = symbol.from_json(symbol.fully_connected(symbol.variable("x"), { outputs = 2 }):to_json())
      assert.equal("fully_connected2.bias", symbol.fully_connected(net, { outputs = 2 }):list_inputs()[5])
   end)

   it("is refused wherever it is cut short", function()
      for length = 0, #FORMAT1 - 2 do
         assert.raises("from_json: the JSON is truncated", symbol.from_json, FORMAT1:sub(1, length))
      end
   end)

   for expected, text in pairs({
      ["node 2 ('fc'): it uses node 5, which does not come before it: the graph has a cycle"] = edited(
         '"x": {"node": 0}',
         '"x": {"node": 5}'
      ),
      ["it uses node 3, which does not come before it"] = edited('"x": {"node": 2}', '"x": {"node": 3}'),
      ["node 6 ('sorted'): unknown op 'sorrt' (did you mean 'sort'?)"] = edited('"sort"', '"sorrt"'),
      ["op 'put_slice' is internal"] = edited('"sort"', '"put_slice"'),
      ["has format version 2, but grain"] = edited('"version": 1', '"version": 2, "more": 1'),
      ["is not a symbol"] = "[1, 2]",
      ["invalid JSON at line 3"] = edited('"version": 1', '"version": one'),
      ["maximum parsing depth"] = ("["):rep(100000),
      ["there is no node 80"] = edited('{"node": 7}', '{"node": 80}'),
      ["node 6 has no result 2"] = edited('"result": 1', '"result": 2'),
      ['"node" must be a count'] = edited('{"node": 7}', '{"node": -1}'),
      ["sort: unknown option 'axes'"] = edited('"axis"', '"axes"'),
      ["'axis' must be an axis, not a string"] = edited('"axis": 2', '"axis": "2"'),
      ["2 values do not fill shape 3"] = edited('"shape": [2]', '"shape": [3]'),
      ['"wrt" must refer to variables'] = edited('"wrt": [{"node": 0}]', '"wrt": [{"node": 2}]'),
      ["two variables are named 'x'"] = edited('"fc.weight"', '"x"'),
      ['unknown field "value"'] = edited('"init"', '"value"'),
      ['"follows" must name an argument'] = edited('"follows": "training"', '"follows": "x"'),
      ["results are too many"] = edited('"results": 2', '"results": 2000000000'),
   }) do
      it("is refused with: " .. expected, function()
         assert.raises(expected, symbol.from_json, text)
      end)
   end

   it("with any one value replaced either runs or raises an error of grain's", function()
      local tried = 0
      for first, last in FORMAT1:gmatch(": ()[^%[{ ][^,}%]]*()") do
         for _, other in ipairs({
            "null",
            "0",
            "-1",
            "1e300",
            '""',
            '"variable"',
            "[]",
            "{}",
            "[[]]",
            '[{"node": 0}]',
         }) do
            local ok, problem = pcall(function()
               local net = symbol.from_json(FORMAT1:sub(1, first - 1) .. other .. FORMAT1:sub(last))
               return tostring(net), net:to_dot(), net:simple_bind("cpu", { { 1, 3 } }):forward()
            end)
            assert(ok or not problem:find("lua/grain/"), problem)
            tried = tried + 1
         end
      end
      assert.is_true(tried > 300)
   end)
end)
