-- A little of everything that keeps state in C, for hosts to do at the same time.

local grain = require "grain"
local small = require "spec.support.small_model"

local work = {}

--- Trains eagerly, compiled and by `fit`; uses the thread pool, OpenBLAS and image workers; saves and loads.
--- Returns a text of the results, which depends only on the seed.
---@param seed string
---@param folder string where it makes a folder of its own
---@return string
function work.everything(seed, folder)
   local own = require("spec.support.system").run(("mktemp -d -p %s | tr -d '\n'"):format(folder))
   grain.seed(tonumber(seed))
   local model = small.network()
   local opt = grain.optim.Adam(model)
   local step = small.trainer(model, opt)
   local compiled, total = grain.compile(step), 0
   for i = 1, 6 do
      total = total + step(small.batch()):item() + compiled(small.batch(8 + i % 2)):item()
      local path = own .. (i % 2 == 0 and "/model.h5" or "/model.safetensors")
      model:save(path)
      model:load(path)
      local a = grain.randn({ 96, 96 }, { dtype = "float64" })
      total = total + a:matmul(a):sum():item() + grain.linalg.inv(a):sum():item()
      total = total + grain.rand(2 ^ 17):sum():item()
   end
   grain.fit(model, {
      data = grain.data.loader({ small.batch(32) }, { batch_size = 8, shuffle = true }),
      loss = grain.cross_entropy,
      optimizer = opt,
      checkpoint = own .. "/run.h5",
      progress = false,
   })
   total = total + work.images(own):batch({ 1, 2, 3 }):sum():item()
   return ("%.17g %s"):format(total, table.concat(model:flat_parameters():totable(), " "))
end

--- Three random images, which workers have begun to decode.
---@param folder string
---@return grain.ImageFolder
function work.images(folder)
   os.execute("mkdir -p " .. folder .. "/images/a")
   for i = 1, 3 do
      grain.data.write_image(grain.rand(3, 64, 64), ("%s/images/a/%d.png"):format(folder, i))
   end
   local set = grain.data.image_folder(folder .. "/images", { resize = 16, workers = 2 })
   set:ahead({ 1, 2, 3 })
   return set
end

return work
