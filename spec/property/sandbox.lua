-- Where spoilt calls run: the current folder, with small stand-ins for what grain would download, no
-- way to the network, and a limit on each call's processor time.

local downloads = require "grain.ffi.downloads"
local ffi = require "ffi"
local grain = require "grain"
local paths = require "grain.core.paths"
local system = require "spec.support.system"

ffi.cdef "int setitimer(int which, const long times[4], long previous[4]);"

local PROCESSOR_TIME = 2

local sandbox = {}

local function write_data_sets()
   local images, labels = "\0\0\8\3\0\0\0\1\0\0\0\1\0\0\0\1\7", "\0\0\8\1\0\0\0\1\7"
   for _, prefix in ipairs({ "mnist/train", "mnist/t10k", "fashion-mnist/train", "fashion-mnist/t10k" }) do
      system.write(prefix .. "-images-idx3-ubyte", images)
      system.write(prefix .. "-labels-idx1-ubyte", labels)
   end
   local ten, hundred = "cifar/cifar-10-batches-bin/", "cifar/cifar-100-binary/"
   for i = 0, 5 do
      system.write(ten .. (i == 0 and "test_batch" or "data_batch_" .. i) .. ".bin", ("\0"):rep(3073))
   end
   system.write(ten .. "batches.meta.txt", "cat")
   system.write(hundred .. "fine_label_names.txt", "cat")
   system.write(hundred .. "train.bin", ("\0"):rep(3074))
   system.write(hundred .. "test.bin", ("\0"):rep(3074))
end

local PREPROCESSOR = '{ "pretrained_cfg": { "input_size": [3, 8, 8], "mean": [0, 0, 0], "std": [1, 1, 1] } }'

--- The process's caches must be the current folder.
function sandbox.enter(root)
   assert(os.getenv("GRAIN_CACHE") == "." and os.getenv("HF_HUB_OFFLINE") == "1" and downloads.request)
   function downloads.request()
      return { status = 0, headers = "", retry_after = 0, problem = "there is no network here" }
   end
   -- A data set that the system has installed would take long to read.
   local exists = paths.exists
   function paths.exists(path)
      return path:sub(1, 1) ~= "/" and exists(path)
   end

   system.run(
      "mkdir -p mnist fashion-mnist cifar/cifar-10-batches-bin cifar/cifar-100-binary microsoft/resnet-18"
   )
   system.run(("cp -rT %s gpt2"):format(system.quote(root .. "/spec/models/tiny")))
   system.run(("mkdir -p spec && cp -r %s spec"):format(system.quote(root .. "/spec/models")))
   system.write("microsoft/resnet-18/config.json", PREPROCESSOR)
   write_data_sets()

   -- Without `arg`, grain.options raises rather than exits.
   _G.arg, _G.print, io.stderr = nil, function() end, io.open("/dev/null", "w") -- luacheck: ignore 122
   io.output(io.stderr)
end

--- Undoes what a call may have set for the whole process, and has the process end if it computes for
--- this many more seconds.
function sandbox.reset(seconds)
   grain.set_threads(1)
   grain.set_detect_anomaly(false)
   grain.seed(1)
   ffi.C.setitimer(PROCESSOR_TIME, ffi.new("long[4]", 0, 0, math.floor(seconds), seconds % 1 * 1e6), nil)
end

return sandbox
