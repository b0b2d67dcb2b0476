-- The features in pairs and triples. Leaving one of them out must not change a training's outcome by more
-- than its rounding explains.

local assert = require "luassert"
local grain = require "grain"
local mpi = require "spec.support.mpi"
local system = require "spec.support.system"
local training = require "spec.combinations.training"

local cases = {}

local MODELS = { "chain", "llama" }

--- In the order in which a script would apply them.
local FEATURES =
   { "cuda", "quantize", "lora", "export", "recompute", "vmap", "autocast", "compile", "resume", "ranks" }

--- Besides every pair in that order: the pairs in the other order where that differs, and likely triples.
local OTHERS = {
   "quantize cuda",
   "lora cuda",
   "export cuda",
   "lora quantize",
   "export quantize",
   "export lora",
   "recompute export",
   "vmap export",
   "autocast export",
   "compile export",
   "vmap recompute",
   "autocast recompute",
   "compile recompute",
   "autocast vmap",
   "compile vmap",
   "compile autocast",
   "quantize lora compile",
   "quantize lora export",
   "lora export autocast",
   "lora recompute autocast",
   "quantize lora recompute autocast compile resume",
   "lora resume ranks",
   "cuda compile ranks",
}

local REFUSALS = {
   ["export quantize"] = "quantize: an imported model has no layers; call grain.quantize before grain.export",
   ["export lora"] = "lora: an imported model has no layers; call grain.lora before grain.export",
   ["vmap export"] = "vmap: an exported model cannot use it",
}

--- How far a tensor may move, as a share of its largest element, over the four updates. In float32 that is
--- from sums in another order. bfloat16 keeps 8 bits of each operand, and so does a quantised layer of its
--- input. Under those, a sum in another order can tip a value into the next rounding.
local FLOAT32, EIGHT_BITS = 2e-5, 2 ^ -4
local IS_COARSE = { quantize = true, autocast = true }

--- These change no bit, except that the eager Llama skips its padding and a recorded one cannot.
local IS_EXACT = {
   chain = { export = true, recompute = true, compile = true, resume = true },
   llama = { recompute = true, resume = true },
}

local function has(features, wanted)
   return (" " .. features .. " "):find(" " .. wanted .. " ", 1, true) ~= nil
end

local function tolerance_for(model, features, left_out)
   if IS_EXACT[model][left_out] and not has(features, "cuda") then
      return 0
   end
   for feature in features:gmatch("%S+") do
      if IS_COARSE[feature] then
         return EIGHT_BITS
      end
   end
   return FLOAT32
end

--- For each feature, the list without it. Quantised weights are replaced by their rounded values. Adapters
--- stay, since they are meant to change the training; spec/models/peft_spec.lua has PEFT's results for them.
local function references_of(features)
   local references = {}
   for feature in features:gmatch("%S+") do
      local rest = (" " .. features):gsub(" " .. feature, feature == "quantize" and " rounded" or "")
      references[feature] = feature ~= "lora" and rest:sub(2) or nil
   end
   return references
end

local outcomes, scratch = {}, system.folder()

local function outcome_of(model, features)
   local key = model .. ": " .. features
   outcomes[key] = outcomes[key] or training.outcome(model, features, scratch)
   return outcomes[key]
end

local ON_EACH_RANK = [[
   local training, found = require "spec.combinations.training", {}
   for _, job in ipairs(grain.load(FOLDER .. "/jobs.h5")) do
      found[job.model .. ": " .. job.features] = training.outcome(job.model, job.features, FOLDER)
   end
   -- Only rank 0 writes a file that both name, as it does for grain.save.
   local rank = tonumber(os.getenv("OMPI_COMM_WORLD_RANK"))
   grain.export(function(x) return x + rank end, grain.zeros(1), FOLDER .. "/rank.h5")
   assert(grain.import(FOLDER .. "/rank.h5")(grain.zeros(1)):item() == 0, "rank 1 wrote the export")
   grain.save(found, FOLDER .. "/" .. rank .. ".h5")
]]

local function assert_near(expected, found, tolerance, label)
   local names, found_names = {}, {}
   for name in pairs(expected) do
      names[name] = true
   end
   for name in pairs(found) do
      found_names[name] = true
   end
   assert.same(names, found_names)
   for name, wanted in pairs(expected) do
      assert.same(wanted.shape, found[name].shape)
      local gap = (found[name] - wanted):abs():max():item() / wanted:abs():max():item()
      assert(gap <= tolerance, ("%s: the %s is off by %.3g, over %.3g"):format(label, name, gap, tolerance))
   end
end

--- Runs all the trainings on two ranks that these cases need, in one launch.
local function launch(list)
   local folder, jobs, seen = system.folder(), {}, {}
   for _, features in ipairs(list) do
      local needed = references_of(features)
      needed.all = features
      for _, each in pairs(needed) do
         for _, model in ipairs(has(each, "ranks") and not seen[each] and MODELS or {}) do
            jobs[#jobs + 1] = { model = model, features = each }
         end
         seen[each] = true
      end
   end
   grain.save(jobs, folder .. "/jobs.h5")
   local code = ("local FOLDER = %q %s"):format(folder, ON_EACH_RANK)
   local output, status = mpi.run(2, code, "-x GRAIN_EMULATED_DEVICES=2")
   assert.equal(0, status, output)
   local second = grain.load(folder .. "/1.h5")
   for key, outcome in pairs(grain.load(folder .. "/0.h5")) do
      assert_near(outcome, second[key], 0, key .. ", on rank 1")
      outcomes[key] = outcome
   end
end

local function check(features)
   for _, model in ipairs(MODELS) do
      if REFUSALS[features] then
         assert.raises(REFUSALS[features], outcome_of, model, features)
      else
         local found = outcome_of(model, features)
         for feature, rest in pairs(references_of(features)) do
            local label = ("the %s, against one without %s"):format(model, feature)
            assert_near(outcome_of(model, rest), found, tolerance_for(model, features, feature), label)
         end
      end
   end
end

--- Defines a test for each case that does or does not need a GPU, and likewise two ranks.
function cases.define(needs)
   local busted, all, chosen = require "busted", {}, {}
   for i, first in ipairs(FEATURES) do
      for j = i + 1, #FEATURES do
         all[#all + 1] = first .. " " .. FEATURES[j]
      end
   end
   for _, list in ipairs({ all, OTHERS }) do
      for _, features in ipairs(list) do
         local fits = has(features, "cuda") == needs.cuda and has(features, "ranks") == needs.ranks
         chosen[#chosen + 1] = fits and features or nil
      end
   end
   local stderr = io.stderr
   busted.lazy_setup(function()
      rawset(io, "stderr", io.tmpfile()) -- where fit says that it resumes
   end)
   busted.lazy_teardown(function()
      rawset(io, "stderr", stderr)
   end)
   if needs.ranks then
      busted.lazy_setup(function()
         launch(chosen)
      end)
   end
   for _, features in ipairs(chosen) do
      busted.it(features:gsub(" ", " + ") .. (REFUSALS[features] and " is refused" or " agree"), function()
         check(features)
      end)
   end
end

return cases
