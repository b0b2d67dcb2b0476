-- The index of sharded weights, beside files of each format.

local grain = require "grain"
local json = require "grain.text.json"
local mutations = require "spec.fuzz.mutations"
local pickles = require "spec.exchange.pickles"
local support = require "spec.fuzz.support"
local system = require "spec.support.system"

local FOLDER = support.PATH:match("^.*/")
local KEYS = mutations.words "weight_map metadata a b c weight bias 0.weight model epoch 1"
local WORDS = mutations.words [=[
   "one.safetensors" "two.safetensors" "state.bin" "checkpoint.bin" "tensor.bin" "list.bin" "number.bin"
   "none.bin" "input" "absent" "." "a/b" {"a":"one.safetensors"}
]=]

grain.save({ a = grain.ones(2), b = grain.ones(1) }, FOLDER .. "one.safetensors")
grain.save({ b = grain.zeros(3), c = grain.zeros(0) }, FOLDER .. "two.safetensors")
system.write(FOLDER .. "state.bin", system.read("spec/exchange/fixtures/sequential.pt"))
system.write(FOLDER .. "checkpoint.bin", system.read("spec/exchange/fixtures/checkpoint.pt"))
system.write(FOLDER .. "tensor.bin", pickles.file(pickles.tensor(1, 0, { 1 }, { 1 }), "a"))
system.write(FOLDER .. "list.bin", pickles.file("]" .. pickles.tensor(1, 0, { 1 }, { 1 }) .. "a", "a"))
system.write(FOLDER .. "number.bin", pickles.file("K\1"))
system.write(FOLDER .. "none.bin", pickles.file("N"))

local shards = {}

function shards.seeds()
   local seeds = {}
   for i, files in ipairs({
      { a = "one.safetensors", b = "one.safetensors", c = "two.safetensors" },
      { a = "one.safetensors", ["0.weight"] = "state.bin" },
      { epoch = "checkpoint.bin" },
   }) do
      seeds[i] = json.format("seed", { metadata = { total_size = 1 }, weight_map = files })
   end
   return seeds
end

function shards.run(input)
   local path = system.write(support.PATH, input)
   local listed, listing = support.try(grain.inspect, path)
   assert(not listed or tostring(listing))
   support.touch((select(2, support.try(grain.load, path))))
   support.try(grain.load, path, { name = "a" })
   support.try(grain.load, path, { into = grain.chain.Linear(1, 1) })
   system.write(FOLDER .. "model.safetensors.index.json", input)
   system.write(FOLDER .. "config.json", '{"model_type": "gpt2", "n_layer": 1}')
   support.try(grain.models.from_pretrained, FOLDER)
end

function shards.mutate(input)
   return mutations.of_document(input, KEYS, WORDS)
end

return shards
