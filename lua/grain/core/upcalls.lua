-- What upper layers register, so that lower ones can reach them without requiring them.

--- Callbacks for what a function does with chains while `compile` traces it. `assigned` runs before the
--- change.
---@class grain.Tracer
---@field called fun(chain: grain.Chain) a chain is called, or its mode is read
---@field assigned fun(chain: grain.Chain, key: any, value: any)
---@field reads fun(chain: grain.Chain, key: any, value: table)
---@field uses fun(value: any, name: string) a custom op is being applied

--- Calls `fn`, the second run of a recomputed block, whose inputs are now the stand-ins.
---@alias grain.Rerunner fun(stand_ins: grain.Tensor[], fn: function)

---@class grain.Upcalls
---@field tracer grain.Tracer?
---@field on_field? fun(holder: table, key: any) a recomputed block is about to use a chain's field or mode
---@field listen_again? fun(inputs: grain.Tensor[]): grain.Rerunner for a block that `invoke.listener` hears
---@field namespace table `grain` itself, whose `save` and `load` serve the methods of those names
return {}
