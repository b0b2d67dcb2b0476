-- The environment variables of Hugging Face's Python clients, read as those clients read them.

local paths = require "grain.core.paths"

local environment = {}

local MOST_PATIENCE = 3600
local YES = { ["1"] = true, on = true, yes = true, ["true"] = true }

--- Other names under which Python's clients read a variable.
local ALIASES = {
   HF_HUB_CACHE = "HUGGINGFACE_HUB_CACHE",
   HF_HUB_OFFLINE = "TRANSFORMERS_OFFLINE",
   HF_TOKEN = "HUGGING_FACE_HUB_TOKEN",
}

--- A variable of the environment, and the name that it is set under.
---@param name string
---@return string? value, string name
function environment.setting(name)
   name = not paths.setting(name) and ALIASES[name] or name
   return paths.setting(name), name
end

---@param name string of a variable of the environment
---@return boolean
function environment.is_set(name)
   return YES[(environment.setting(name) or ""):lower()] == true
end

---@param name string of a variable that gives a timeout
---@return integer?
function environment.seconds_in(name)
   local seconds = tonumber(environment.setting(name) or "")
   return seconds and seconds >= 1 and math.floor(math.min(seconds, MOST_PATIENCE)) or nil
end

--- The path that a variable gives, or else the usual one in Hugging Face's folder. As in Python, it may hold
--- a "~" and other variables.
---@param name string
---@param usual string
---@return string
function environment.path_in_home(name, usual)
   local home = paths.setting("HF_HOME") or paths.caches() .. "/huggingface"
   local path = environment.setting(name) or home .. "/" .. usual
   path = path:sub(1, 2) == "~/" and (paths.setting("HOME") or ".") .. path:sub(2) or path
   return (path:gsub("%${([%w_]+)}", os.getenv):gsub("%$([%w_]+)", os.getenv))
end

return environment
