-- Specs over other tools' files, which are not in the repository. GRAIN_SAMPLES names their folder.

local busted = require "busted"

local samples = {}

local given = os.getenv("GRAIN_SAMPLES")

--- The folder, or nil.
samples.folder = given ~= "" and given or nil

--- The path of a sample, such as "hdf5/empty.h5".
function samples.path(name)
   return samples.folder .. "/" .. name
end

--- As busted's `it`, but skipped, saying why, without the samples.
function samples.it(name, body)
   if samples.folder then
      busted.it(name, body)
   else
      busted.pending(name .. " (set GRAIN_SAMPLES to the folder of sample files)")
   end
end

return samples
