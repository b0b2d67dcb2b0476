-- Trainings without noise, which one process and any number of ranks should carry out alike.

local grain = require "grain"
local merge = require("grain.core.check").merge

local chain, loader, optim = grain.chain, grain.data.loader, grain.optim

local cases = {}

local function perceptron(width)
   return chain.Sequential({
      chain.Linear(4, width),
      grain.tanh,
      chain.Linear(width, width),
      grain.tanh,
      chain.Linear(width, 3),
   })
end

local Gated = grain.Chain:extend("Gated")

function Gated:init()
   self.body, self.rare, self.unused = perceptron(8), chain.Linear(4, 3), chain.Linear(2, 2)
end

--- Only a batch with a large first feature reaches `rare`, so in a step some ranks do and some do not.
function Gated:forward(x)
   local gate = x:narrow(2, 1, 1):gt(1)
   return gate:sum():item() > 0 and self.body(x) + self.rare(x) * gate or self.body(x)
end

local square = grain.custom_op({
   name = "square",
   forward = function(ctx, x)
      ctx:save(x)
      return x * x
   end,
   backward = function(ctx, gy)
      return 2 * ctx:saved() * gy
   end,
})

--- Each returns a model, and what it changes in the options.
local CASES = {}

function CASES.hundred_steps()
   return perceptron(16), { epochs = 25 }
end

function CASES.hundred_steps_compiled()
   return perceptron(16), { epochs = 25, compile = true }
end

--- Batches of 9, 9, 9, 9 and 1, and in validation of 35 and 2.
function CASES.uneven(samples)
   return perceptron(8),
      {
         data = loader(samples, { batch_size = 9, shuffle = true }),
         validation = loader(samples, { batch_size = 35 }),
         metrics = { "accuracy", "auc", "f1", "perplexity", "confusion_matrix", own = grain.cross_entropy },
      }
end

function CASES.accumulated(samples)
   local model, options = CASES.uneven(samples)
   return model, merge(options, { accumulate = 2, clip_norm = 0.3, compile = true })
end

--- Some ranks' parts, and in validation a whole batch, have no label that counts.
function CASES.ignored_labels(samples)
   local padded = { samples[1], grain.where(grain.arange(37):lt(12), -100, samples[2]) }
   return perceptron(8),
      {
         data = loader(padded, { batch_size = 6, shuffle = true }),
         validation = loader(padded, { batch_size = 9 }),
         accumulate = 2,
         compile = true,
      }
end

function CASES.weighted_classes()
   return perceptron(8),
      { loss = chain.CrossEntropy({ weight = grain.tensor({ 5, 1, 2 }), ignore_index = 1 }) }
end

function CASES.summed_loss()
   local model = perceptron(8)
   return model,
      { loss = chain.CrossEntropy({ reduction = "sum" }), optimizer = optim.SGD(model, { lr = 0.01 }) }
end

--- Only the first rank ever validates.
function CASES.one_sample_to_validate(samples)
   local model, options = CASES.uneven(samples)
   options.validation = loader({ samples[1]:narrow(1, 1, 1), samples[2]:narrow(1, 1, 1) })
   options.metrics = { "accuracy", "f1", "confusion_matrix" }
   return model, options
end

--- Each sample's label comes in a table of its own.
function CASES.own_batches_with_lists(samples)
   local model, inner = perceptron(8), loader(samples, { batch_size = 9 })
   local function batches()
      local next_batch = inner:batches()
      return function()
         local x, y = next_batch()
         return x, y and y:view(-1, 1):totable()
      end
   end
   return model,
      {
         data = { batches = batches },
         loss = function(output, labels)
            return grain.cross_entropy(output, grain.tensor(labels):flatten())
         end,
      }
end

function CASES.several_buckets()
   local model = perceptron(600)
   return model, { compile = true, optimizer = optim.SGD(model, { lr = 0.01 }) }
end

function CASES.different_graphs()
   local model = Gated()
   return model, { optimizer = optim.SGD(model, { lr = 0.1, momentum = 0.5, weight_decay = 0.1 }) }
end

function CASES.shared_and_custom()
   local twice = chain.Linear(4, 4)
   return chain.Sequential({ twice, grain.tanh, twice, square, chain.Linear(4, 3) }), {}
end

function CASES.shared()
   local twice = chain.Linear(4, 4)
   return chain.Sequential({ twice, grain.tanh, twice, chain.Linear(4, 3) }), { compile = true }
end

function CASES.unfrozen_later()
   local model = perceptron(8)
   model[1]:freeze()
   return model, {
      compile = true,
      on_epoch = function()
         model:unfreeze()
      end,
   }
end

function CASES.own_batches(samples)
   local inner = loader(samples, { batch_size = 9, shuffle = true })
   return perceptron(8),
      {
         data = {
            batches = function()
               return inner:batches()
            end,
         },
      }
end

function CASES.lbfgs(samples)
   local model = perceptron(4):to("float64")
   local data = loader({ samples[1]:to("float64"), samples[2] }, { batch_size = 36 })
   return model,
      {
         data = data,
         epochs = 1,
         optimizer = optim.LBFGS(model, { max_iter = 3, line_search_fn = "strong_wolfe" }),
      }
end

function CASES.stopped_by_one_rank()
   return perceptron(8),
      {
         on_step = function(report)
            local distributed = grain.distributed
            return report.step == 6 and distributed.rank() == distributed.size() - 1 and "stop"
         end,
      }
end

--- Each rank pads its own sentences, and counts its own labels. The last epoch is cut short.
function CASES.padded_and_recomputed()
   local model, options = require("spec.support.tagger")({ batch_size = 5, shuffle = true })
   return model, merge(options, { accumulate = 2, max_steps = 7 })
end

function CASES.lora_recomputed_and_compiled()
   local model = grain.lora(perceptron(8), { rank = 2, alpha = 2, train = { "5" } })
   local function step(x, y)
      return grain.cross_entropy(grain.recompute(model, x), y)
   end
   return model, { step = step, compile = true }
end

cases.names = require("grain.core.check").names(CASES)

--- The weights and the history of a case, as one vector. Ranks after the first start from other weights.
function cases.run(name)
   grain.seed(1)
   local x = grain.randn(37, 4)
   local samples = { x, x:narrow(2, 1, 3):argmax(2) }
   grain.seed(2 + grain.distributed.rank())
   local model, options = CASES[name](samples)
   local history = grain.fit(
      model,
      merge({
         data = loader(samples, { batch_size = 10, shuffle = true }),
         loss = not options.step and grain.cross_entropy or nil,
         optimizer = optim.SGD(model, { lr = 0.1, momentum = 0.9 }),
         epochs = 3,
         progress = false,
      }, options)
   )
   local parts = { model:flat_parameters():to("float64"), grain.rand(1, { dtype = "float64" }) }
   for _, row in ipairs(history) do
      row.seconds = nil
      for _, column in ipairs(require("grain.core.check").names(row)) do
         local value = row[column]
         parts[#parts + 1] = grain.tensor(
            type(value) == "number" and { value } or value.counts:flatten(),
            { dtype = "float64" }
         )
      end
   end
   return grain.cat(parts, 1)
end

--- Every case, by name.
function cases.all()
   local results = {}
   for _, name in ipairs(cases.names) do
      results[name] = cases.run(name)
   end
   return results
end

return cases
