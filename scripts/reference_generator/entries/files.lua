-- Saving and loading.

return {
   title = "Files",
   holds = "Saving, loading and listing tensors, models and checkpoints",
   guide = "files.md",
   {
      title = "Saving and loading",
      of = "grain",
      entries = {
         save = 'grain.save({ model = model, optimizer = opt, epoch = 3 }, "run.h5")',
         load = 'grain.save({ x = x, epoch = 3 }, "run.h5")\ngrain.load("run.h5")',
         inspect = 'model:save("model.h5")\nprint(grain.inspect("model.h5"))',
         serialize = "local bytes = grain.serialize(model)",
         deserialize = "grain.deserialize(grain.serialize(x))",
         random_state = [[
grain.save({ random = grain.random_state() }, "random.h5")
grain.load("random.h5", { into = { random = grain.random_state() } });]],
      },
   },
   {
      title = "Sharing memory",
      of = "grain",
      guide = "hosts.md",
      entries = {
         from_pointer = "grain.from_pointer(m:pointer(), { 3, 2 }, { strides = { 1, 3 } })",
         from_bytes = 'grain.from_bytes("\\1\\2\\3", { 3 }, { dtype = "uint8" })',
         to_dlpack = "grain.from_dlpack(grain.to_dlpack(x))",
         from_dlpack = "grain.from_dlpack(grain.to_dlpack(x))",
      },
   },
   {
      of = "grain.torch7",
      guide = "exchange.md",
      text = "Turning the nn modules of a .t7 file into chains.",
      entries = {
         to_chain = [[
local loaded = { _class = "nn.Linear", weight = m, bias = grain.zeros(2) } -- as from grain.load("net.t7")
grain.torch7.to_chain(loaded)(x)]],
      },
   },
}
