-- `table.pack`, which LuaJIT may lack: a list of values that may include nil, with their count as `n`.

---@param ... any
---@return table
return function(...)
   return { n = select("#", ...), ... }
end
