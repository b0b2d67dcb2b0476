-- The training loop, optimizers, schedules and metrics.
-- luacheck: no max line length

local comments = require "scripts.reference_generator.comments"

local function optimizer(name, text, options)
   return {
      ("local opt = optim.%s(model, { %s })"):format(name, options or "lr = 0.01"),
      text = text,
      args = {
         "params table a chain, a tensor, or a list of those or of groups such as `{ params = model.head, lr_scale = 0.1 }`",
         "options? table",
      },
      returns = "grain.Optimizer",
   }
end

local function of_schedule(constructor)
   local args = { "opt grain.Optimizer" }
   for _, name in ipairs(comments.upvalue(constructor, "kind").positional) do
      args[#args + 1] = name .. "? any"
   end
   args[#args + 1] = "options? table"
   return { args = args, by_name = true, returns = "grain.Schedule" }
end

local function of_metric()
   return { args = { "output grain.Tensor", "labels grain.Tensor", "options? table" }, returns = "number" }
end

local BACKWARD = "model(batch):square():mean():backward()\n"
local SCALED = "local scaler = optim.GradScaler()\nscaler:scale(model(batch):square():mean()):backward()\n"

return {
   title = "Training",
   holds = "`fit`, optimizers, schedules, metrics and several processes",
   guide = "training.md",
   {
      title = "The training loop",
      of = "grain",
      entries = {
         fit = {
            [[
local history = grain.fit(model, {
   data = loader, loss = grain.cross_entropy, optimizer = opt, metrics = { "accuracy" }, epochs = 2,
   early_stopping = { patience = 3 },
})
print(history[2].loss, history[2].accuracy)]],
            returns = "grain.History",
            inner = { "early_stopping", who = "early_stopping" },
         },
         fit_steps = {
            [[
for report in grain.fit_steps(model, { data = loader, loss = grain.cross_entropy, optimizer = opt }) do
   print(report.step, report.loss)
end]],
            guide = "hosts.md",
         },
         evaluate = 'grain.evaluate(model, { data = loader, loss = grain.cross_entropy, metrics = { "accuracy" } }).accuracy',
      },
   },
   {
      title = "Fine-tuning",
      of = "grain",
      guide = "fine-tuning.md",
      entries = {
         lora = 'grain.lora(net, { rank = 2, targets = { "1" }, train = { "3" } })',
         merge_lora = "grain.merge_lora(grain.lora(net))",
      },
   },
   {
      title = "Quantization",
      of = "grain",
      guide = "quantization.md",
      entries = {
         quantize = 'grain.quantize(net, "int8")',
         dequantize = 'grain.dequantize(grain.quantize(net, "int4"))',
         quantize_weight = 'grain.quantize_weight(logits, "int8");',
         quantized_linear = 'local codes, scales = grain.quantize_weight(grain.randn(2, 3), "int8")\n'
            .. "batch:quantized_linear(codes, scales, { 2, 3 })",
         quantized_embedding = 'local codes, scales = grain.quantize_weight(logits, "int8")\n'
            .. "ids:quantized_embedding(codes, scales, logits.shape)",
      },
   },
   {
      title = "Optimizers",
      of = "grain.optim",
      text = "Optimizers, clipping, loss scaling and schedules.",
      entries = {
         SGD = optimizer(
            "SGD",
            "Stochastic gradient descent, with or without momentum.",
            "lr = 0.1, momentum = 0.9"
         ),
         Adam = optimizer(
            "Adam",
            "Scales each step by running averages of the gradient and its square.",
            "lr = 1e-3"
         ),
         AdamW = optimizer("AdamW", "Adam with decoupled weight decay.", "weight_decay = 0.1"),
         Adamax = optimizer("Adamax", "Adam, with the largest recent gradient as the divisor."),
         Adagrad = optimizer("Adagrad", "Divides each gradient by the root of the sum of its past squares."),
         Adadelta = optimizer(
            "Adadelta",
            "Scales each gradient by the ratio of past steps to past gradients.",
            "rho = 0.95"
         ),
         RMSprop = optimizer("RMSprop", "Divides each gradient by its running root mean square."),
         RAdam = optimizer(
            "RAdam",
            "Adam that needs no warmup, since it allows for the noise of its early averages."
         ),
         NAdam = optimizer("NAdam", "Adam with Nesterov's momentum."),
         Lion = optimizer(
            "Lion",
            "Moves each element by the rate, in the direction of its momentum.",
            "lr = 1e-4"
         ),
         Adafactor = optimizer(
            "Adafactor",
            "Keeps a matrix's mean squared gradient only by row and by column, which takes little memory."
         ),
         Muon = optimizer(
            "Muon",
            "Steps each matrix along its orthogonalised momentum, and the other parameters by AdamW.",
            "lr = 0.02"
         ),
         AveragedModel = {
            "local average = optim.AveragedModel(model, { decay = 0.99 })\nprint(average(batch))",
            makes = "grain.AveragedModel",
         },
         LBFGS = optimizer("LBFGS", "A quasi-Newton method, whose `step` takes a closure.", "max_iter = 10"),
         clip_grad_norm = BACKWARD .. "local norm = optim.clip_grad_norm(model, 1)",
         clip_grad_value = BACKWARD .. "optim.clip_grad_value(model, 0.5)",
         GradScaler = { "optim.GradScaler({ init_scale = 1024 })", guide = "gpu.md" },
      },
   },
   {
      class = "GradScaler",
      sample = "optim.GradScaler()",
      text = "Scales a loss for training in float16.",
      entries = {
         scale = "optim.GradScaler():scale(grain.tensor(0.5))",
         unscale_ = SCALED .. "scaler:unscale_(opt)",
         step = SCALED .. "scaler:step(opt)",
         update = SCALED .. "scaler:step(opt)\nscaler:update();",
         get_scale = "optim.GradScaler():get_scale()",
      },
   },
   {
      class = "Optimizer",
      sample = "opt",
      text = "An optimizer. Its options, such as `lr`, are fields that can be read and assigned.",
      entries = {
         zero_grad = "opt:zero_grad()",
         step = "opt:zero_grad()\n" .. BACKWARD .. "opt:step();",
         save = 'opt:save("optimizer.h5");',
         load = {
            'opt:save("optimizer.h5")\nopt:load("optimizer.h5");',
            text = "Loads the options and state that `save` wrote. On an error it changes nothing.",
         },
      },
   },
   {
      class = "AveragedModel",
      parent = "Chain",
      sample = "optim.AveragedModel(model)",
      entries = { update_parameters = "optim.AveragedModel(model):update_parameters(model).n_averaged" },
   },
   {
      title = "Schedules",
      of = "grain.optim",
      common = of_schedule,
      entries = {
         StepLR = {
            "local schedule = optim.StepLR(opt, 30, 0.1)",
            text = "Multiplies the learning rate by `gamma` every `step_size` steps.",
         },
         MultiStepLR = {
            "local schedule = optim.MultiStepLR(opt, { 30, 80 })",
            text = "Multiplies the learning rate by `gamma` at each milestone.",
         },
         ExponentialLR = {
            "local schedule = optim.ExponentialLR(opt, 0.95)",
            text = "Multiplies the learning rate by `gamma` at every step.",
         },
         LinearLR = {
            "local schedule = optim.LinearLR(opt, 0.1, 1, 5)",
            text = "Scales the learning rate by a factor that goes linearly from `start_factor` to `end_factor` in `total_iters` steps.",
         },
         LambdaLR = {
            "local schedule = optim.LambdaLR(opt, function(count) return 1 / (count + 1) end)",
            text = "Sets the learning rate to its initial value times `lr_lambda(count)`, where `count` is the steps so far, from 0.",
         },
         CosineAnnealingLR = {
            "local schedule = optim.CosineAnnealingLR(opt, 100)",
            text = "Lowers the learning rate to `eta_min` along half a cosine of `T_max` steps.",
         },
         CosineAnnealingWarmRestarts = {
            "local schedule = optim.CosineAnnealingWarmRestarts(opt, 100, 2)",
            text = "Lowers the learning rate along half a cosine of `T_0` steps, then starts again with a period `T_mult` times as long.",
         },
         SequentialLR = {
            "local schedule = optim.SequentialLR(opt, { optim.LinearLR(opt, 0.1, 1, 5), optim.CosineAnnealingLR(opt, 95) }, { 5 })",
            text = "Follows several schedules in turn. The next starts from the initial rate at each milestone.",
         },
         OneCycleLR = {
            "local schedule = optim.OneCycleLR(opt, 0.5, 1000)",
            text = "Raises the learning rate to `max_lr`, then lowers it to almost nothing.",
         },
         ReduceLROnPlateau = {
            "local schedule = optim.ReduceLROnPlateau(opt, { patience = 3 })",
            text = "Multiplies the learning rate by `factor` when a metric stops improving.",
         },
      },
   },
   {
      class = "Schedule",
      sample = "optim.StepLR(opt, 1)",
      text = "Sets an optimizer's learning rate as training goes on.",
      entries = {
         step = "optim.ExponentialLR(opt, 0.5):step()\nopt.lr",
         get_last_lr = "optim.StepLR(opt, 30):get_last_lr()",
      },
   },
   {
      of = "grain.metrics",
      text = "Metrics, which compare a model's output with labels. `fit` takes them by name.",
      common = of_metric,
      entries = {
         accuracy = {
            "grain.metrics.accuracy(logits, labels)",
            text = "The fraction of predictions that are right.",
         },
         top_k = {
            "grain.metrics.top_k(logits, labels, { k = 2 })",
            text = "The fraction of labels that are among the `k` highest scores.",
            args = { "output grain.Tensor", "labels grain.Tensor", "k? integer", "options? table" },
            by_name = true,
         },
         perplexity = {
            "grain.metrics.perplexity(logits, labels)",
            text = "The exponential of the mean cross entropy.",
         },
         precision = {
            "grain.metrics.precision(logits, labels)",
            text = "The fraction of a class's predictions that are right.",
         },
         recall = {
            "grain.metrics.recall(logits, labels)",
            text = "The fraction of a class's samples that are found.",
         },
         f1 = {
            'grain.metrics.f1(logits, labels, { average = "micro" })',
            text = "The harmonic mean of precision and recall.",
         },
         auc = { "grain.metrics.auc(p, yes_no)", text = "The area under the ROC curve." },
         confusion_matrix = {
            "grain.metrics.confusion_matrix(logits, labels).counts",
            text = "Counts the samples for each pair of true and predicted class. It prints as a table.",
            returns = "grain.ConfusionMatrix",
         },
      },
   },
   {
      of = "grain.distributed",
      guide = "distributed.md",
      text = "The ranks of a job that mpirun or srun has started. Without a launcher there is one.",
      entries = {
         rank = "grain.distributed.rank()",
         size = "grain.distributed.size()",
         all_reduce = 'grain.distributed.all_reduce(x, "mean")',
         broadcast = { "grain.distributed.broadcast(model);", rows = { src = { text = "a rank, from 0" } } },
         all_gather = "#grain.distributed.all_gather(x)",
         barrier = "grain.distributed.barrier()",
      },
   },
}
