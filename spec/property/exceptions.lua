-- Where a call may rightly do what otherwise counts as a fault.
--
-- Each list holds patterns for "subject: function place", as in "grain.save: save 1.epoch".

local LISTS = {
   -- It tests, holds or passes on any value; or replaces it, as `into` does.
   takes_anything = {
      "is_tensor 1",
      "is_symbol 1",
      "grain.detach: detach 1",
      "Linear.__newindex 3",
      "Scale.__newindex 3",
      "Identity.__call 2",
      "read_json[_a-z]* 2.null",
      "write_json 3.null",
      "Context:save: save 2",
      "Schedule:step: step 2",
      "deserialize 2.into%.",
      "from_pointer 3.owner",
      "mapped functions: %a+ 2%.",
      "generate_steps [23]", -- to `generate`, at the first step
      "KVCache:%a+: %a+ 2%.", -- what `begin` gave
   },
   -- Any number or string is data.
   takes_data = {
      " save 1",
      " serialize 1",
      " write_json 2",
      "__newindex 3",
      "Scale.__call 2",
      "set_attr 3",
      "Frame:tensor: tensor 3.fill",
      "grain.options: options 1",
      "Vocabulary 1",
      "schedule of a measure: step 2",
      "chat 3.tools",
      "Pipeline.__call 2",
   },
   -- The batches before an error stay taken and trained on. A forward pass has updated running statistics
   -- before its loss meets a bad label, and a cache holds keys that it has not counted yet.
   works_in_steps = { ": fit ", ": evaluate ", "ResNet:loss: ", "KVCache:update: " },
   -- Trials that ask for a great many rounds, each of them small. Ctrl-C ends them.
   takes_long = {
      "fit .*epochs = 2 ^ %d",
      "fit .*every number = 2 ^ %d",
      "gradcheck .*ones%(9000%)",
      "hessian .*ones%(9000%)",
      "mapped functions: .*9000%)",
      "mapped functions: .*sized.* 2 ^ 40",
      "Pipeline.__call .*9000%)",
      "pipelines that generate: .*max_new_tokens = 2 ^ %d",
      "pipelines that generate: .*every number = 2 ^ %d",
   },
   -- The values are unset, or are drawn in the order that the input lies in memory.
   varies = { "empty", "resize_", "[dD]ropout", "rrelu", "RReLU", "bernoulli", "rand", "uniform", "normal_" },
}

--- Whether the list of that name has the call, with the text of a place or of a trial.
return function(list, call, detail)
   local text = ("%s: %s %s"):format(call.title, call.name, detail or "")
   for _, pattern in ipairs(LISTS[list]) do
      if text:find(pattern) then
         return true
      end
   end
   return false
end
