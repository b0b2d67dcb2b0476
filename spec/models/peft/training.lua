-- The training that expected_values.py has PEFT do.

local grain = require "grain"

local HERE = "spec/models/peft/"

local training = { HERE = HERE, expected = grain.load(HERE .. "expected.safetensors") }

--- The tiny Llama with one of the adapters here.
function training.model(adapter)
   return grain.models.load_adapter(grain.models.from_pretrained(HERE .. "llama"), HERE .. adapter)
end

--- Returns the loss of each step, and the model. `changes` are to the options of `fit`, and `batch_size`.
function training.run(changes, batch_size)
   local model, expected, losses = training.model("start"), training.expected, {}
   local options = {
      data = grain.data.loader(
         { expected.ids, expected.mask, expected.labels },
         { batch_size = batch_size or 4 }
      ),
      step = function(ids, mask, labels)
         return model:loss(ids, { mask = mask, labels = labels })
      end,
      optimizer = grain.optim.AdamW(model, { lr = 0.01 }),
      max_steps = 20,
      on_step = function(report)
         losses[report.step] = report.loss
      end,
      progress = false,
   }
   grain.fit(model, require("grain.core.check").merge(options, changes))
   return grain.tensor(losses), model
end

return training
