-- A symbol's JSON, and all that can be asked of the symbol without giving it memory.

local grain = require "grain"
local mutations = require "spec.fuzz.mutations"
local rows = require "spec.support.rows"
local support = require "spec.fuzz.support"
local system = require "spec.support.system"

local WORDS = mutations.words [=[
   "" "variable" "constant" "grad" "custom" "index" "index_by" "index_by_all" "put_by_all"
   "assign" "assign_by" "recur" "split_heads"
   "fixed_shape" "custom_result"
   "softmax_output" "make_loss" "l2_normalize" "softmax_activation" "global_pool" "add_"
   "auxiliary" "parameter" "bool" "int64" "float16" "meta" "node" "results" "shapes" "follows" "attrs"
   "running_mean" null true false 0.5 [] [0] [-1] [1,2] [1,1,1,1,1,1,1,1,1,1,1,1] {} {"node":0} [{"node":0}]
   {"node":1,"result":1} {"$number":"nan"} {"$number":"-inf"}
]=]

local symbol = {}

--- A row of the op table as JSON. It raises for a row that needs real tensors.
local function json_of(row)
   local inputs = rows.case(row, "float").inputs
   local arguments = rows.arguments(row, function(input, number)
      local dtype = ({ index = "int64", mask = "bool" })[input.kind]
      return grain.symbol.variable("x" .. number, { shape = inputs[number].shape, dtype = dtype })
   end)
   return (row.call or grain[row[1]])(unpack(arguments, 1, table.maxn(row) - 1)):to_json()
end

function symbol.seeds()
   local layers = grain.symbol
   local x = layers.variable("x", { shape = { 2, 1, 4, 4 } })
   local features = layers.batch_norm(layers.convolution(x, { outputs = 2, kernel = { 3, 3 } }))
   local net = layers.softmax_output(layers.fully_connected(features, { outputs = 3 }), layers.variable("y"))
   local recurrent = grain.chain.LSTM(4, 2)(x[{ {}, 1 }])
   local seeds = { system.read("spec/symbol/format1.json"), net:to_json(), recurrent:to_json() }
   for _, list in rows.families() do
      for _, row in ipairs(list) do
         local ok, json = pcall(json_of, row)
         seeds[#seeds + 1] = ok and json or nil
      end
   end
   return seeds
end

function symbol.run(input)
   local ok, net = support.try(grain.symbol.from_json, input)
   if not ok then
      return
   end
   assert(tostring(net) and net:to_dot())
   local written, json = support.try(net.to_json, net)
   assert(not written or grain.symbol.from_json(json):to_json() == json, "it changed on being read again")
   support.try(net.infer_shape, net)
end

function symbol.mutate(input)
   return mutations.of_value(input, WORDS)
end

return symbol
