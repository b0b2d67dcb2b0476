-- PyTorch's .pt files and other Python pickles. They are never read: the error says how to convert them.

local errors = require "grain.core.errors"

local pickle = { name = "pickle", extensions = { ".pt", ".pth", ".pkl" }, layout = "torch" }

--- A pickle starts with its protocol and one of a few opcodes. Since version 1.6, PyTorch puts its
--- pickle in a zip archive, and pads each member's header with a field "FB".
---@param head string
---@return boolean
function pickle.recognises(head)
   if head:sub(1, 4) == "PK\3\4" and #head > 30 then
      local name_end = 30 + head:byte(27) + 256 * head:byte(28)
      return head:sub(31, name_end):find("%.pkl$") ~= nil or head:sub(name_end + 1, name_end + 2) == "FB"
   end
   return head:find("^\128[\2-\5][\138\149c}%](]") ~= nil
end

local ADVICE = [[
%s: %s: it is a Python pickle, as torch.save writes, and reading one can run any code. Convert it in Python:
   import torch, safetensors.torch
   state = torch.load(%q, map_location="cpu", weights_only=True)
   safetensors.torch.save_file({k: v.contiguous().clone() for k, v in state.items()}, %q)]]

---@param who string
---@return fun(path: string)
local function refusal(who)
   return function(path)
      errors.raise(ADVICE, who, path, path, path:gsub("%.%w+$", "") .. ".safetensors")
   end
end

pickle.read, pickle.list = refusal("load"), refusal("inspect")

return pickle
