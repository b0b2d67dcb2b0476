-- Gradients, precision and compiling.
-- luacheck: no max line length

local SQUARE = [[
local square = grain.custom_op({
   name = "square",
   forward = function(ctx, t) ctx:save(t) return t * t end,
   backward = function(ctx, gy) return 2 * ctx:saved() * gy end,
})
grain.grad(square(w):sum(), w)]]

return {
   title = "Gradients and compiling",
   holds = "Gradients, custom ops, function transforms, mixed precision, `compile` and profiling",
   guide = "autograd.md",
   {
      title = "Gradients",
      of = "grain",
      entries = {
         grad = "grain.grad(w:square():sum(), w)",
         no_grad = "grain.no_grad(function() return w * 2 end).requires_grad",
         enable_grad = "grain.no_grad(grain.enable_grad, function() return w * 2 end).requires_grad",
         detach = "grain.detach({ h = w * 2 }).h.requires_grad",
         detect_anomaly = {
            "print(pcall(grain.detect_anomaly, grain.sqrt, x))",
            text = "Calls `fn(...)`, and raises at the first op or gradient that gives a NaN. It is slow.",
         },
         set_detect_anomaly = [[
grain.set_detect_anomaly(true)
print(pcall(grain.sqrt, x))
grain.set_detect_anomaly(false)]],
         recompute = { "grain.recompute(net, batch):sum():backward();", guide = "fine-tuning.md" },
         gradcheck = "grain.gradcheck(grain.tanh, { x })",
         custom_op = [[
local cube = grain.custom_op({
   name = "cube",
   forward = function(ctx, t) ctx:save(t) return t ^ 3 end,
   backward = function(ctx, gy) return 3 * ctx:saved() ^ 2 * gy end,
})
grain.grad(cube(w):sum(), w)]],
      },
   },
   {
      class = "Context",
      sample = [[
local context
grain.custom_op({ name = "sample", forward = function(ctx, t) context = ctx return t end, backward = print })(x)
context]],
      entries = {
         save = SQUARE,
         saved = { SQUARE, text = "The tensors that `forward` saved." },
      },
   },
   {
      title = "Function transforms",
      of = "grain",
      guide = "transforms.md",
      entries = {
         vmap = "grain.vmap(grain.dot, { in_axes = { 1, false } })(m, x)",
         jvp = "select(2, grain.jvp(grain.square, { x }, { y }))",
         jacobian = "grain.jacobian(grain.square, x)",
         hessian = "grain.hessian(grain.prod, x)",
         functional_call = "grain.functional_call(model, { weight = m:t(), bias = grain.zeros(2) }, x)",
      },
   },
   {
      title = "Speed",
      of = "grain",
      guide = "compile.md",
      entries = {
         autocast = 'grain.autocast("bfloat16", grain.matmul, a, m).dtype',
         compile = {
            "local step = grain.compile(function(t) return (t * 2):relu() end)\nstep(x)",
            more = " It is traced once for each signature of its arguments, such as their shapes, and then replayed in C.",
         },
         profile = "print(grain.profile(function() return m:matmul(x):relu() end))",
      },
   },
   {
      class = "Compiled",
      sample = "grain.compile(grain.relu)",
      guide = "compile.md",
      text = "The result of `grain.compile`. Call it like the original function.",
      entries = { explain = "local step = grain.compile(net)\nstep(batch)\nstep:explain()" },
   },
}
