-- Uses each default part of the portable folder, in a root that has none of grain's packages.

assert(not package.loadlib("libz.so.1", "*"), "this system has zlib")
local ffi = require "ffi"
ffi.cdef "int chdir(const char *path);"
assert(ffi.C.chdir("/game") == 0)
local grain = dofile("moved here/load.lua")
assert(ffi.C.chdir("/") == 0)
local data = grain.data

local x = grain.randn(64, 3)
local model, loaded = grain.chain.Linear(3, 1), grain.chain.Linear(3, 1)
grain.fit(model, {
   data = data.loader({ x, x:sum(2, { keepdim = true }) }, { batch_size = 8 }),
   loss = grain.mse_loss,
   optimizer = grain.optim.SGD(model, { lr = 0.1 }),
   epochs = 20,
   progress = false,
})
for _, extension in ipairs({ "h5", "safetensors", "npz" }) do
   model:save("/game/model." .. extension)
   loaded:reset_parameters():load("/game/model." .. extension)
   assert(loaded.weight:allclose(grain.ones(3, 1), { atol = 1e-3 }))
end
assert(#grain.inspect("/game/foreign.h5") > 0) -- which a second program reads
grain.onnx.export(model, x, "/game/model.onnx")
assert(grain.onnx.load("/game/model.onnx")(x):allclose(model(x), { atol = 1e-5 }))

local image = grain.randint(0, 256, { 3, 4, 5 }):to("uint8")
assert(data.decode_image(data.encode_image(image, "png")):equal(image))
assert(data.read_audio("/game/stereo.flac"):numel() > 0)
assert(
   math.abs(grain.linalg.det(grain.tensor({ { 4, 2 }, { 2, 5 } }, { dtype = "float64" })):item() - 16) < 1e-9
)
assert(grain.fft.rfft(grain.ones(8)):sum():item() == 8)
assert(grain.models.tokenizer("/game/tiny"):encode("a b"):numel() > 0)
print("the portable folder works without the packages")
