-- Fine-tuning a published model on two ranks, against transformers in one process.

local agreement = require "spec.models.agreement"
local mpi = require "spec.support.mpi"

mpi.describe("full fine-tuning through fit", function()
   it("follows transformers' losses for 20 steps on two ranks", function()
      -- One rank gets two of the three rows, and the rows have different numbers of labels.
      local results = mpi.results(
         2,
         [[
         local cases = require("spec.models.agreement").read("spec/models/families/expected.safetensors")
         local losses = {}
         for _, name in ipairs({ "bert-classes", "llama" }) do
            local model, case = grain.models.from_pretrained("spec/models/families/" .. name), cases[name]
            local fields, rows = { case.input, case.mask, case.labels, case.type_ids }, nil
            local history = grain.fit(model, {
               data = grain.data.loader(fields, { batch_size = 3 }),
               step = function(ids, mask, labels, type_ids)
                  rows = ids:size(1)
                  return model:loss(ids, { mask = mask, labels = labels, type_ids = type_ids })
               end,
               optimizer = grain.optim.AdamW(model, { lr = 0.003 }),
               max_steps = 20,
               progress = false,
            })
            losses[name] = { rows = rows, values = {} }
            for step, row in ipairs(history) do
               losses[name].values[step] = row.loss
            end
         end
         return losses
      ]]
      )
      local cases = agreement.read("spec/models/families/expected.safetensors")
      for _, name in ipairs({ "bert-classes", "llama" }) do
         assert.equal(3, results[1][name].rows + results[2][name].rows)
         assert.close(cases[name].losses:totable(), results[1][name].values, 1e-4)
         assert.same(results[1][name].values, results[2][name].values)
      end
   end)
end)
