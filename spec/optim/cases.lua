-- The optimizers and schedules that are compared with PyTorch. A case is a class's name and its options,
-- which mean the same in both unless `torch` gives a Python expression. After changing one, run
-- `scripts/expected-values optim`.

local cases = {}

-- `groups` holds the overrides of the two parameters.
cases.optimizers = {
   { "SGD", {} },
   { "SGD", { lr = 0.1, momentum = 0.9, dampening = 0.3, weight_decay = 0.1 } },
   { "SGD", { lr = 0.1, momentum = 0.8, nesterov = true } },
   { "SGD", { lr = 0.1, momentum = 0.9 }, groups = { { lr = 0.02 }, { momentum = 0, weight_decay = 0.5 } } },
   { "Adam", {} },
   { "Adam", { lr = 0.1, betas = { 0.7, 0.9 }, eps = 0.01, weight_decay = 0.1 } },
   { "Adam", { lr = 0.1, betas = { 0.7, 0.5 }, weight_decay = 0.1, amsgrad = true } },
   { "AdamW", {} },
   { "AdamW", { lr = 0.1, betas = { 0.7, 0.5 }, weight_decay = 0.5, amsgrad = true } },
   { "AdamW", { lr = 0.1, weight_decay = 0.5 }, groups = { {}, { weight_decay = 0, betas = { 0.5, 0.6 } } } },
   { "Adamax", {} },
   { "Adamax", { lr = 0.1, betas = { 0.7, 0.8 }, eps = 0.01, weight_decay = 0.1 } },
   { "Adagrad", {} },
   {
      "Adagrad",
      { lr = 0.3, lr_decay = 0.2, weight_decay = 0.1, initial_accumulator_value = 0.5, eps = 0.01 },
   },
   { "Adadelta", {} },
   { "Adadelta", { lr = 0.8, rho = 0.7, eps = 0.01, weight_decay = 0.1 } },
   { "RMSprop", {} },
   { "RMSprop", { lr = 0.05, alpha = 0.9, eps = 0.01, weight_decay = 0.1, momentum = 0.8 } },
   { "RMSprop", { lr = 0.05, alpha = 0.7, centered = true } },
   { "RMSprop", { lr = 0.05, alpha = 0.7, centered = true, momentum = 0.5 } },
   { "RAdam", {} },
   { "RAdam", { lr = 0.1, betas = { 0.7, 0.9 }, eps = 0.01, weight_decay = 0.1 } },
   { "RAdam", { lr = 0.1, betas = { 0.7, 0.5 }, weight_decay = 0.5, decoupled_weight_decay = true } },
   { "NAdam", {} },
   { "NAdam", { lr = 0.1, betas = { 0.7, 0.9 }, eps = 0.01, weight_decay = 0.1, momentum_decay = 0.5 } },
   { "NAdam", { lr = 0.1, weight_decay = 0.5, decoupled_weight_decay = true } },
   { "Lion", {} },
   { "Lion", { lr = 0.1, betas = { 0.6, 0.8 }, weight_decay = 0.5 } },
}

-- On a parameter of each of these shapes.
cases.MATRIX_SHAPES = { { 3, 5 }, { 6, 2 }, { 4, 2, 3 }, { 5 }, {} }
cases.matrices = {
   { "Adafactor", {} },
   { "Adafactor", { lr = 0.5, beta2_decay = -0.5, eps = { 0.8, 1.5 }, d = 1.1, weight_decay = 0.2 } },
   { "Muon", {} },
   { "Muon", { lr = 0.1, momentum = 0.8, nesterov = false, ns_steps = 3, weight_decay = 0.3 } },
   { "Muon", { lr = 0.1, adjust_lr_fn = "match_rms_adamw", ns_coefficients = { 2, -1.5, 0.5 } } },
}

-- On Rosenbrock's function of five variables.
cases.minimizers = {
   { "LBFGS", { lr = 0.5, max_iter = 3 } },
   { "LBFGS", { lr = 0.5, max_iter = 4, max_eval = 3, history_size = 2 } },
   { "LBFGS", { max_iter = 3, max_eval = 20, line_search_fn = "strong_wolfe" } },
   { "LBFGS", { max_iter = 2, line_search_fn = "strong_wolfe" } },
   { "LBFGS", { lr = 40, max_iter = 2, max_eval = 20, line_search_fn = "strong_wolfe" } },
   { "LBFGS", { lr = 0.001, max_iter = 2, max_eval = 20, line_search_fn = "strong_wolfe" } },
   { "LBFGS", { line_search_fn = "strong_wolfe" } },
}

-- Of SGD with momentum 0.5, or of the optimizer `over`, with two groups at rates 0.1 and 0.4.
cases.schedules = {
   { "StepLR", { step_size = 3 } },
   { "StepLR", { step_size = 2, gamma = 0.5 } },
   { "MultiStepLR", { milestones = { 0, 2, 2, 7 }, gamma = 0.5 } },
   { "ExponentialLR", { gamma = 0.9 } },
   { "LinearLR", {} },
   { "LinearLR", { start_factor = 1, end_factor = 0, total_iters = 8 } },
   {
      "LambdaLR",
      {
         lr_lambda = function(count)
            return 2 / (count + 1)
         end,
      },
      torch = "LambdaLR(x, lambda count: 2 / (count + 1))",
   },
   { "CosineAnnealingLR", { T_max = 10 } },
   { "CosineAnnealingLR", { T_max = 6, eta_min = 0.01 } },
   {
      "CosineAnnealingLR",
      { T_max = 10, warmup = 3, eta_min = 0.01 },
      torch = "SequentialLR(x, [LinearLR(x, 1 / 4, total_iters=3), CosineAnnealingLR(x, 7, 0.01)], [3])",
   },
   { "OneCycleLR", { max_lr = 1, total_steps = 11 } },
   {
      "OneCycleLR",
      { max_lr = { 1, 2 }, epochs = 3, steps_per_epoch = 4, max_momentum = { 0.9, 0.99 } },
      over = "Adam",
   },
   {
      "OneCycleLR",
      { max_lr = 1, total_steps = 11, three_phase = true, anneal_strategy = "linear", base_momentum = 0.7 },
   },
   {
      "OneCycleLR",
      {
         max_lr = 1,
         total_steps = 11,
         pct_start = 0.5,
         div_factor = 4,
         final_div_factor = 10,
         cycle_momentum = false,
      },
   },
   { "CosineAnnealingWarmRestarts", { T_0 = 4 } },
   { "CosineAnnealingWarmRestarts", { T_0 = 2, T_mult = 2, eta_min = 0.01 } },
   {
      "SequentialLR",
      function(optim, x)
         local phases =
            { optim.LinearLR(x, 0.1, 1, 3), optim.StepLR(x, 2, 0.5), optim.CosineAnnealingLR(x, 5) }
         return { schedulers = phases, milestones = { 2, 7 } }
      end,
      torch = "SequentialLR(x, [LinearLR(x, 0.1, 1, 3), StepLR(x, 2, 0.5), CosineAnnealingLR(x, 5)], [2, 7])",
   },
   { "ReduceLROnPlateau", { patience = 1 } },
   { "ReduceLROnPlateau", { patience = 0, factor = 0.5, cooldown = 1, min_lr = { 0.03, 0.01 } } },
   {
      "ReduceLROnPlateau",
      { mode = "max", patience = 1, threshold = 0.3, threshold_mode = "abs", eps = 0.01 },
   },
}

local function python(value)
   if type(value) ~= "table" then
      return ({ [true] = "True", [false] = "False" })[value]
         or (type(value) == "string" and "'" .. value .. "'" or tostring(value))
   end
   local parts = {}
   for i, item in ipairs(value) do
      parts[i] = python(item)
   end
   for _, name in ipairs(require("grain.core.check").names(value)) do
      parts[#parts + 1] = name .. "=" .. python(value[name])
   end
   return (value[1] and "[%s]" or "dict(%s)"):format(table.concat(parts, ", "))
end

--- The case in Python, where `x` is the parameters or the optimizer.
function cases.expression(case)
   local first = case.groups and "grouped(x, " .. python(case.groups) .. ")" or "x"
   return case.torch or ("%s(%s, **%s)"):format(case[1], first, python(case[2]))
end

--- Prints the cases for expected_values.py.
function cases.print()
   for _, kind in ipairs({ "optimizers", "matrices", "minimizers", "schedules" }) do
      for _, case in ipairs(cases[kind]) do
         print(kind, case.over or "SGD", cases.expression(case))
      end
   end
end

local file

--- An input that all cases share, by name; or PyTorch's results for a case, with one row for each step.
function cases.reference(case)
   file = file or require("grain").load("spec/optim/expected.h5")
   local name = type(case) == "string" and case or cases.expression(case):gsub("[^%w=,]", "_")
   return assert(file[name], "no reference; run scripts/expected-values optim")
end

return cases
